"""A task holds the examples that are asked, and scores answers to them."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

from ...nodes import Verdict
from ...nodes.runtime.checks import checked_score
from ...nodes.runtime.settings import Settings, non_default
from ..metrics import METRICS


@dataclass(frozen=True, kw_only=True)
class Example:
    """An example is one question of a task, with its gold answers."""

    id: int
    """Its place in the source, counted from 0."""
    row_id: str | int | None = None
    """What the source's own column `id` calls it."""
    question: str
    answers: list[str]
    """The gold answers, any of which is right."""
    solution: str | None = None
    """The worked answer, for use in a few-shot prompt."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `context=` that this question is asked with, such as its `tools`."""
    _earlier_messages: Sequence[Mapping[str, str]] = field(default=(), repr=False)


Scorer = Callable[[str, Example], float]


@dataclass(frozen=True, kw_only=True, repr=False)
class Task(Sequence[Example]):
    """A task is a sequence of examples, made only by `load_task`. A slice of it is a task too."""

    name: str
    metric: str
    _examples: Sequence[Example]
    _source: str
    """Identifies the source, so that results on different selections can be joined."""
    _is_metric_guessed: bool = False
    """Whether the gold answers chose the metric, which a stored run's then overrules."""
    _has_short_answers: bool = False
    """Whether `answer_format="auto"` is to mean short, whatever a question looks like."""
    _scorer: Scorer | None = None
    """A function that replaces the built-in metric."""
    _scorer_id: str | None = None
    """The fingerprints of the questions and of the user's own metric, if there is one."""
    _shots: Sequence[Example] = ()
    _settings: Mapping[str, Any] = field(default_factory=dict)
    """The task's defaults for settings that a graph leaves unset."""

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Task": ...
    def __getitem__(self, index: int | slice) -> "Example | Task":
        if isinstance(index, slice):
            return replace(self, _examples=self._examples[index])
        return self._examples[index]

    def __repr__(self) -> str:
        return f"<Task {self.name!r}: {len(self)} questions, scored by {self.metric}>"

    def score(self, answer: str, example: Example) -> float:
        """Scores an answer to `example` by the task's metric, from 0 to 1."""
        if self._scorer is None:
            return METRICS[self.metric](answer, example.answers) if example.answers else 0.0
        score = checked_score(self._scorer(answer, example), "metric")
        if score > 1:
            raise ValueError(f"metric must return a number from 0 to 1, not {score!r}.")
        return score

    def gold_verifier(self) -> "GoldVerifier":
        """Makes a RecRoll verifier that knows the answers. Reports mark its runs as such."""
        return GoldVerifier(self)


class GoldVerifier:
    """A verifier that says when an answer is wrong, and never what is right."""

    sees_gold = True

    def __init__(self, task: Task) -> None:
        self._task = task
        self._examples = {example.question: example for example in task}

    def __call__(self, attempt: Any) -> Verdict:
        if attempt.question not in self._examples:
            raise ValueError(f"The gold verifier knows only the questions of {self._task.name}.")
        score = self._task.score(attempt.answer, self._examples[attempt.question])
        if score == 1:
            return Verdict(1.0)
        answer = attempt.answer.rstrip(".")
        return Verdict(score, f'The answer "{answer}" is wrong.' if answer else "It has no answer.")


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def graph_input(example: Example) -> dict[str, Any]:
    if not example._earlier_messages:
        return {"question": example.question}
    return {"messages": [*example._earlier_messages, {"role": "user", "content": example.question}]}


def task_context(settings: Settings, task: Task) -> dict[str, Any]:
    """Returns the settings that the task changes: its few-shot examples and its defaults."""
    context = {
        name: value for name, value in task._settings.items() if name not in non_default(settings)
    }
    asked = {example.question for example in task}
    if leaked := [shot.question for shot in settings.examples if shot.question.strip() in asked]:
        raise ValueError(f"A few-shot example is also a question being scored: {leaked[0][:80]!r}.")
    if task._shots and settings.examples:
        raise ValueError("Give few-shot examples in the settings or as shots, not both.")
    if task._shots:
        context["examples"] = [(s.question, s.solution or s.answers[0]) for s in task._shots]
    return context
