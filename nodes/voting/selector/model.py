"""The learned selector, and its file."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from ...prompt.saved_text import decode
from ...runtime.checks import first_problem
from ...runtime.files import replacing
from ...runtime.state import Field as FieldOutput
from ...runtime.state import FormatName
from .features import Candidate, candidate_features
from .report import FitReport, Frozen
from .values import Value, choice_features, field_of, is_feature, value_features
from .vote import Vote, probability, vote_features, weighted_sum

SELECTOR_FORMAT = 2
MAX_FILE_BYTES = 1_000_000

_Weight = Annotated[float, Field(ge=-1e6, le=1e6, strict=True)]
_BLANK = {"text": "", "answer": "", "finish_reason": "stop"}


class Selector(Frozen):
    """Weights, learnt from labelled questions, that say which paths of a model to trust.

    `fit_selector` makes one, and `Selector.load` reads one that was saved. A graph that is given it
    votes with its weights, and reports the `probability` that the answer is right.
    """

    format: Literal[1, 2] = SELECTOR_FORMAT
    model: str
    method: str
    """The name of the graph that it was fitted on, such as gcot."""
    answer_format: FormatName
    by_field: bool = False
    """Whether it chooses each value of an object, and not among whole answers. Since format 2."""
    settings: dict[str, JsonValue] = Field(repr=False)
    ranker: dict[str, _Weight] = Field(repr=False)
    """The weight of each feature of a candidate. If it is empty, the settings' vote stands."""
    calibration: dict[str, _Weight] = Field(repr=False)
    """The weight of each feature of a vote. With `bias`, they give the answer's log odds."""
    bias: _Weight = Field(repr=False)
    report: FitReport = Field(repr=False)

    @model_validator(mode="after")
    def _knows_its_features(self) -> Self:
        vote = Vote(question="", candidates=[_BLANK], backers=[0], leader=0, confidence=0)
        unknown = self.ranker.keys() - candidate_features("", [_BLANK])[0].keys()
        unknown |= self.calibration.keys() - vote_features(vote).keys()
        if self.by_field:
            unknown = {name for name in {*self.ranker, *self.calibration} if not is_feature(name)}
        if unknown:
            raise ValueError(f"it weighs {min(unknown)[:80]!r}, which is not a feature")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a selector's JSON file. Nothing in it is run."""
        path = Path(path).expanduser()
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ValueError(f"Cannot read the selector {path}: {error.strerror}.") from error
        refusal = f"{path} is not a selector from `backtrail fit`"
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"{refusal}: it is larger than {MAX_FILE_BYTES:,} bytes.")
        try:
            text = decode(data, str(path))
        except ValueError:
            raise ValueError(f"{refusal}: it is not text.") from None
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{refusal}: it is not JSON ({error}).") from None
        version = values.get("format") if isinstance(values, dict) else None
        if type(version) is not int:
            raise ValueError(f"{refusal}: it has no format number.")
        if version > SELECTOR_FORMAT:
            raise ValueError(
                f"{path} has format {version}, and this backtrail reads up to {SELECTOR_FORMAT}. "
                "Upgrade backtrail to use it."
            )
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            place, cause = first_problem(error)
            named = f"{'.'.join(map(str, place))}: " if place else ""
            raise ValueError(f"{refusal}: {named}{cause}.") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the selector as a JSON file."""
        text = json.dumps(self.model_dump(mode="json"), indent=2)
        with replacing(path) as draft:
            draft.write_text(text + "\n", encoding="utf-8")

    def threshold(self, precision: float) -> float | None:
        """Returns the lowest `min_probability` at which this share of the answers given is right.

        That holds with 95% confidence, on questions like those it was fitted on. It is None if no
        threshold can promise as much.
        """
        if not 0 <= precision <= 1:
            raise ValueError(f"precision must be from 0 to 1, not {precision!r}.")
        enough = (one for one in self.report.thresholds if one.right_at_least >= precision)
        return min((one.min_probability for one in enough), default=None)

    @property
    def _weighs_answers(self) -> bool:
        return bool(self.ranker) and not self.by_field

    def _weigh(self, question: str, candidates: Sequence[Candidate]) -> list[float]:
        """Shares a weight of 1 among the candidates that have an answer."""
        pairs = zip(candidates, candidate_features(question, candidates), strict=True)
        scores = [weighted_sum(self.ranker, f) if c["answer"] else -math.inf for c, f in pairs]
        return _softmax(scores)

    def _shares(self, pointer: str, values: Sequence[Value]) -> list[float]:
        """Shares a weight of 1 among one field's candidates, or else leaves them their own."""
        if not self.ranker:
            return [value["confidence"] for value in values]
        scores = [weighted_sum(self.ranker, value_features(pointer, value)) for value in values]
        return _softmax(scores)

    def _field(self, pointer: str, values: Sequence[Value]) -> FieldOutput:
        shares = self._shares(pointer, values)
        features = choice_features(pointer, values, shares)
        return field_of(values, shares, probability(self.calibration, self.bias, features))

    def _probability(self, vote: Vote) -> float:
        """Returns the chance that the vote's winner is right, which is 0 if it has none."""
        if not vote.backers:
            return 0.0
        if self.by_field:
            fields = vote.candidates[vote.leader].get("evidence", {}).get("fields", {})
            return math.prod(field["confidence"] for field in fields.values())
        return probability(self.calibration, self.bias, vote_features(vote))

    def __str__(self) -> str:
        kind = ", field by field" * self.by_field
        return "\n".join([f"A selector for {self.method} on {self.model}{kind}", str(self.report)])


def _softmax(scores: Sequence[float]) -> list[float]:
    if (best := max(scores)) == -math.inf:
        return [0.0] * len(scores)
    weights = [math.exp(score - best) for score in scores]
    return [weight / sum(weights) for weight in weights]
