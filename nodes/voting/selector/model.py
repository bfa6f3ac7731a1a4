"""The learned selector: its file, its weights, and the checks that it suits a graph."""

import json
import logging
import math
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from ....llm_backends import Backend
from ....llm_backends.common.identity import former_default_advice, model_identity, same_model
from ...formats import format_of
from ...prompt.saved_text import decode
from ...runtime.checks import first_problem
from ...runtime.files import replacing
from ...runtime.settings import Settings, recorded
from ...runtime.state import Field as FieldOutput
from ...runtime.state import FormatName
from ...runtime.upgrade import upgraded_settings
from ..candidate import Candidate, Record
from ..vote import Vote
from .features import Features, candidate_features, logistic, vote_features
from .report import FitReport, Frozen
from .values import Value, choice_features, field_of, is_feature, value_features

SELECTOR_FORMAT = 2
MAX_FILE_BYTES = 1_000_000

# Settings that a selector does not store: they leave the vote alone, or vary by question.
UNRECORDED_SETTINGS = {
    *("answer_format", "labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls"),
    *("examples", "max_examples", "min_probability", "record_calls", "reply", "seed", "stop"),
    "confidence",
}

_log = logging.getLogger("backtrail")
_IDENTITY = re.compile(
    r"(?P<name>.*?)(?: #(?P<digest>\w+))?(?: (?:b?float|u?int)\w+| on a server)?"
    r"(?: @\[(?P<more>.*))?",
    re.DOTALL,
)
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
        vote = Vote("", [Candidate(_BLANK, key=0)], backers=[0], leader=0, share=0)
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

    def _weigh(self, question: str, candidates: Sequence[Record]) -> list[float]:
        """Shares a weight of 1 among the paths or rounds. Empty if it does not rank them."""
        if self.by_field or not self.ranker:
            return []
        pairs = zip(candidates, candidate_features(question, candidates), strict=True)
        scores = [_dot(self.ranker, f) if c["answer"] else -math.inf for c, f in pairs]
        return _softmax(scores)

    def _shares(self, pointer: str, values: Sequence[Value]) -> list[float]:
        """Shares a weight of 1 among one field's values; without a ranker they keep their own."""
        if not self.ranker:
            return [value["confidence"] for value in values]
        scores = [_dot(self.ranker, value_features(pointer, value)) for value in values]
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
            fields = vote.candidates[vote.leader].record.get("evidence", {}).get("fields", {})
            return math.prod(field["confidence"] for field in fields.values())
        return probability(self.calibration, self.bias, vote_features(vote))

    def __str__(self) -> str:
        kind = ", field by field" * self.by_field
        return "\n".join([f"A selector for {self.method} on {self.model}{kind}", str(self.report)])


GivenSelector = Selector | str | os.PathLike[str]


def read_selector(given: object, model: str) -> Selector:
    """Returns the selector, or the one at a path. It refuses one that another model has fitted."""
    selector = Selector.load(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(selector, Selector):
        raise TypeError(f"selector must be a Selector or the path of its file, not {given!r}.")
    if not may_be_one_model(selector.model, model):
        raise ValueError(
            f"The selector was fitted on the model {selector.model}, and this is {model}. "
            "Fit one on a run of this model." + former_default_advice(selector.model)
        )
    if not same_model(selector.model, model):
        _warn_once(f"on {selector.model}, and this is {model}")
    return selector


def selector_of(given: object, backend: Backend) -> Selector | None:
    return None if given is None else read_selector(given, model_identity(backend))


def applicable(selector: Selector | None, settings: Settings, task: Record) -> Selector | None:
    """Returns the selector if it knows this kind of answer, with a warning if settings differ."""
    if selector is None:
        return None
    if selector.answer_format != (kind := format_of(task).name):
        _warn_once(
            f"on the answer format {selector.answer_format!r}, and this turn's is {kind!r}",
            "Such turns get no probability, and the usual confidence",
        )
        return None
    now, then = recorded(settings), upgraded_settings(selector.settings)
    grounding = then.pop("grounding", "off")
    if kind in ("json", "tools", "text"):  # it changes only these
        then["grounding"] = grounding
    if then.keys() - now.keys():
        _warn_once(f"on {selector.method}, and this is another method")
    elif names := [name for name in then if then[name] != now[name]]:
        _warn_once("with " + ", ".join(f"{name}={then[name]!r}" for name in names))
    return selector


def may_be_one_model(first: str, second: str) -> bool:
    """Tells whether two identities differ at most in precision, revision and where they run."""
    (name, *marks), (other_name, *other_marks) = _read_identity(first), _read_identity(second)
    # A hub's model has an owner and no digest, and a folder or a loaded model the reverse.
    pairs = zip(marks, other_marks, strict=True)
    return name == other_name and all(a == b or not (a and b) for a, b in pairs)


def _read_identity(identity: str) -> tuple[list[str], str, str]:
    """Returns a model's name with its adapters, and then its owner and its digest, or blanks."""
    found = _IDENTITY.fullmatch(identity)
    assert found
    *folders, name = found["name"].casefold().split("/")
    adapters = re.findall(r"adapter #\w+", found["more"] or "")
    return [name, *adapters], folders[0] if len(folders) == 1 else "", found["digest"] or ""


@lru_cache(maxsize=256)
def _warn_once(difference: str, effect: str = "Its probability may be off") -> None:
    _log.warning("The selector was fitted %s. %s.", difference, effect)


def probability(calibration: Features, bias: float, features: Features) -> float:
    return logistic(bias + _dot(calibration, features))


def _dot(weights: Features, features: Features) -> float:
    return math.fsum(weights.get(name, 0.0) * size for name, size in features.items())


def _softmax(scores: Sequence[float]) -> list[float]:
    if (best := max(scores)) == -math.inf:
        return [0.0] * len(scores)
    weights = [math.exp(score - best) for score in scores]
    return [weight / sum(weights) for weight in weights]
