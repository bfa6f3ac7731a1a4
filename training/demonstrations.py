"""Reads demonstrations, and replays them through the graph to find each call's context."""

import os
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

from langgraph.config import get_config
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ..experiments import Example, Task
from ..experiments.tasks.columns import Columns, cell_text
from ..experiments.tasks.files import read_file
from ..graphs import create_recroll
from ..llm_backends import Request, Token, Tokenizer
from ..nodes import Attempt
from ..nodes.formats import format_of
from ..nodes.prompt.saved_text import plain
from ..nodes.recroll.state import Round
from ..nodes.runtime.checks import first_problem
from ..nodes.text import extraction as spans
from .rollouts import RolloutWorker
from .rows import Graph, Row, criterion_rows, end_of_turn, imitated_rows

Demonstrations = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_WRITTEN_WHOLE = "only a short answer is worked out in rounds, and these settings ask for another."

# Normalised like a task's cells, so that a held-out question is recognised here.
_Cell = Annotated[str, BeforeValidator(lambda value: cell_text(value, "value"))]


class _WithAnswer(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    answer: _Cell = ""


class DemonstratedRound(_WithAnswer):
    text: str
    summary: str | None = None
    rollback_to: int | None = Field(default=None, ge=0)
    finish_reason: str | None = None
    """Set only if the round comes from a real run, whose text may re-encode longer."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_misspelt_key(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            missing = cls.model_fields.keys() - given.keys()
            for key in given.keys() - Round.__annotations__.keys():
                if close := get_close_matches(str(key).lower(), missing, n=1, cutoff=0.8):
                    raise ValueError(f"{key!r} must be spelt {close[0]}")
        return given

    @model_validator(mode="after")
    def _normalised(self) -> Self:
        if not self.finish_reason:  # the space around a text is the writer's choice
            self.text = self.text.replace(self.text.strip(), plain(self.text))
            self.summary = self.summary and plain(self.summary)
        return self


class Demonstration(_WithAnswer):
    question: _Cell = Field(min_length=1)
    rounds: list[DemonstratedRound] = Field(min_length=1)


def read_demonstrations(source: Demonstrations) -> list[Demonstration]:
    """Reads dicts in the shape of RecRoll's output, or a JSON or JSON Lines file of them."""
    if isinstance(source, str | os.PathLike):
        source = [dict(cells) for _, cells in read_file(Path(source).expanduser(), Columns(), None)]
    elif hasattr(source, "keys") or not isinstance(source, Iterable):  # a dict or a DataFrame
        kind = type(source).__name__
        raise TypeError(f"demonstrations must be a list of dicts or a file, not one {kind}.")
    found = []
    for number, given in enumerate(source, start=1):
        try:
            found.append(Demonstration.model_validate(given))
        except ValidationError as error:
            path, cause = first_problem(error)
            place = "".join(f", {p + 1 if isinstance(p, int) else p}" for p in path)
            raise ValueError(
                f"Demonstration {number}{place}: {cause}. Its shape is "
                '{"question": …, "rounds": [{"text": …, "summary": …}, …]}.'
            ) from None
    if not found:
        raise ValueError("There are no demonstrations. Without any, leave them out.")
    return found


def rows_to_imitate(
    shown: list[Demonstration], graph: Graph, task: Task, held_out: Task
) -> list[Row]:
    """Returns the rows of the demonstrations, except those of held-out questions."""
    aside = {plain(example.question) for example in held_out}
    pairs = zip(shown, demonstrated_rows(shown, graph, task), strict=True)
    if kept := [row for one, rows in pairs if one.question not in aside for row in rows]:
        return kept
    raise ValueError("Every demonstration is of a held-out question.")


def demonstrated_rows(shown: list[Demonstration], graph: Graph, task: Task) -> list[list[Row]]:
    """Returns the rows of each demonstration, whose last answer is taken as right."""
    replay, known = _ReplayBackend(graph), {plain(example.question): example for example in task}
    asks_itself = "confident" in (graph.settings.criteria or ())
    verifier: Any = graph._given["verifier"]
    replaying = create_recroll(
        replay,
        graph.settings,
        verifier=verifier,
        traceback=replay.rollback_to,
        criteria=["confident" if asks_itself else "never", replay.is_last],
    )
    worker = RolloutWorker(replaying, task, min_confidence=1, require_all=False, max_reply_tokens=0)

    async def rows_of(one: Demonstration) -> list[Row]:
        example = known.get(one.question) or Example(id=0, question=one.question, answers=[])
        replay.begin(one, example.answers)
        rollout = await worker.rollout(replace(example, question=example.question.strip()), seed=0)
        if not format_of(rollout.result).follows_reasoning:
            raise ValueError(_WRITTEN_WHOLE)
        is_right = rollout.result["rounds"][-1]["answer"].__eq__
        checks = criterion_rows(rollout, replay.load_tokenizer(), is_right)
        return [*imitated_rows(rollout, graph, is_right), *(check.row for check in checks)]

    async def in_turn() -> list[list[Row]]:
        rows = []
        for number, one in enumerate(shown, start=1):
            try:
                rows.append(await rows_of(one))
            except ValueError as error:
                raise ValueError(f"Demonstration {number}: {error}") from None
        return rows

    return worker.gather([in_turn()])[0]


class _ReplayBackend:
    """A backend that writes a demonstration's texts in place of a model's."""

    def __init__(self, graph: Graph) -> None:
        self._model, self._settings = graph.backend, graph.settings
        self._tokenizer = graph.backend.load_tokenizer()
        self._rounds, self._index, self._final_answer = list[DemonstratedRound](), -1, ""
        self._end = end_of_turn(self._tokenizer)

    def begin(self, shown: Demonstration, golds: list[str]) -> None:
        if len(shown.rounds) > (most := self._settings.max_rounds):
            raise ValueError(f"it has {len(shown.rounds)} rounds, and max_rounds is {most}.")
        self._rounds, self._index = shown.rounds, -1
        self._final_answer = shown.answer or next(iter(golds), "")

    def rollback_to(self, attempt: Attempt) -> int:
        return self._rounds[attempt.round - 1].rollback_to or 0

    def is_last(self, attempt: Attempt) -> bool:
        return attempt.round == len(self._rounds)

    def load_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def check_grammar(self, lark: str) -> None:
        raise ValueError(_WRITTEN_WHOLE)

    def stream(self, request: Request) -> Generator[Token, None, None]:
        node = get_config().get("metadata", {}).get("langgraph_node")
        if node == "prepare":  # only the model can say whether it opens a thinking block
            yield from self._model.stream(request)
            return
        is_probe = request.ranks and request.max_new_tokens == 1
        ids = [] if is_probe else self._next_tokens(request, is_summary=node == "feedback")
        for token in [*ids, self._end][: request.max_new_tokens]:
            yield Token(token, 1.0, 1.0)

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        for token in self.stream(request):
            yield token

    def _next_tokens(self, request: Request, *, is_summary: bool) -> list[int]:
        settings, encode = self._settings, self._tokenizer.encode
        template = encode(settings.answer_template)
        if is_summary:
            if not (summary := (self._rounds[self._index].summary or "").strip()):
                raise ValueError(f"round {self._index + 1} has no summary, and is not the last.")
            limit, text = "max_summary_tokens", _after(settings.summary_prompt, summary)
        elif list(request.context[-len(template) :]) == template:
            limit, text = "max_answer_tokens", _after(settings.answer_template, self._answer())
        else:
            self._index += 1
            limit, text = "max_new_tokens", self._rounds[self._index].text
        ids = encode(text)
        if len(ids) > request.max_new_tokens and not self._rounds[self._index].finish_reason:
            raise ValueError(
                f"round {self._index + 1} needs a {limit} of {len(ids)}, "
                f"and that is {getattr(settings, limit)}."
            )
        return ids

    def _answer(self) -> str:
        shown = self._rounds[self._index]
        is_last = self._index == len(self._rounds) - 1
        if given := shown.answer or (is_last and self._final_answer):
            return given.strip()
        span = spans.by_rule(shown.text)
        if is_last and not span:
            raise ValueError(
                "its question is not one of the task's, and its last text has no number, yes or "
                'no. Give it an "answer".'
            )
        return shown.text[slice(*span)] if span else ""


def _after(prompt: str, text: str) -> str:
    return text if prompt[-1].isspace() or not text else f" {text}"
