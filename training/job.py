"""Checks what `train_recroll` is given, before anything is trained or written."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any

from ..experiments import Task
from ..experiments.provenance import task_context
from ..experiments.tasks.task import fingerprint
from ..graphs import RecRollSettings, create_recroll
from ..graphs.fingerprint import innermost
from ..llm_backends import Backend, TransformersBackend
from ..nodes.prompt.saved_text import plain
from ..nodes.recroll.strategies import Verifier
from ..nodes.runtime.arguments import check_kind
from ..nodes.runtime.settings import changed, recorded
from .base_job import BaseJob, try_longest_questions
from .demonstrations import Demonstration, demonstrated_rows
from .folder import TrainingFolder
from .rewards import RewardFunction, name_of
from .rows import Graph, Row, label_token

if TYPE_CHECKING:
    from .policy import Policy

Rewards = Iterable[RewardFunction] | Mapping[RewardFunction, float]

_BUILT_IN_REWARDS = {"score", "credit", "summary", "traceback", "criterion"}


@dataclass(frozen=True, kw_only=True)
class Job(BaseJob):
    """The checked arguments of one call to `train_recroll`."""

    begun_by = "train_recroll"
    imitation = "cold start"

    settings: RecRollSettings
    rows: list[Row] | None
    rewards: Mapping[RewardFunction, float]

    def graph_on(self, backend: Backend) -> Graph:
        return create_recroll(backend, self.settings, verifier=self.verifier)

    def rows_for(self, policy: "Policy", folder: TrainingFolder, *, progress: bool) -> list[Row]:
        from .own_runs import own_rows

        return self.rows or own_rows(policy, self.task, progress=progress)

    def plan(self) -> dict[str, Any]:
        return {
            **super().plan(),
            "settings": recorded(self.settings),
            "demonstration": self.rows and fingerprint([vars(row) for row in self.rows]),
            "reward": {name_of(function): weight for function, weight in self.rewards.items()},
        }

    def functions(self) -> dict[str, object]:
        rewards = {f"reward {name_of(function)}": function for function in self.rewards}
        return super().functions() | rewards


def graph_to_train(
    model: str,
    settings: RecRollSettings | None,
    task: Task,
    verifier: Verifier | None,
    *,
    is_demonstrated: bool,
) -> Graph:
    """Builds the graph with all that the task implies, and tries whether its questions fit."""
    backend = TransformersBackend(model)
    graph = create_recroll(backend, settings, verifier=verifier)
    if (traceback := graph.settings.traceback) in ("adaptive", "sdlg"):
        raise ValueError(
            f"The traceback {traceback} does not go on from the model's summaries, so it has "
            "nothing to train. Leave it unset, or use model."
        )
    implied = {**task_context(graph.settings, task), "traceback": traceback or "start"}
    if (is_demonstrated or task._has_short_answers) and graph.settings.answer_format == "auto":
        implied["answer_format"] = "short"
    graph = create_recroll(backend, changed(graph.settings, implied), verifier=verifier)
    tokenizer = backend.load_tokenizer()
    for reply in ("Yes", "No") * ("confident" in (graph.settings.criteria or ())):
        label_token(tokenizer, reply)
    try_longest_questions(graph, task)
    return graph


def rows_to_imitate(
    shown: list[Demonstration], graph: Graph, task: Task, held_out: Task
) -> list[Row]:
    """Returns the rows of the demonstrations, but for those of held-out questions."""
    aside = {plain(example.question) for example in held_out}
    pairs = zip(shown, demonstrated_rows(shown, graph, task), strict=True)
    if rows := [*chain(*(rows for one, rows in pairs if one.question not in aside))]:
        return rows
    raise ValueError("Every demonstration is of a held-out question.")


def weighted_rewards(rewards: Rewards) -> dict[RewardFunction, float]:
    """Checks the rewards, and gives each a name of its own, by which it is compared and logged."""
    if isinstance(rewards, str) or not isinstance(rewards, Iterable):
        raise TypeError("rewards must be a list of functions, or a dict of them and their weights.")
    given: Any = rewards
    # By identity, since an instance of a dataclass may have no hash.
    listed = (
        given.items() if isinstance(given, Mapping) else {id(f): (f, 1.0) for f in given}.values()
    )
    names, weights = {*_BUILT_IN_REWARDS}, dict[RewardFunction, float]()
    for function, weight in listed:
        check_kind("A reward", function, "__call__", "a function")
        stem = name_of(function if hasattr(function, "__name__") else innermost(function))
        numbered = chain([stem], (f"{stem}_{number}" for number in count(2)))
        names.add(name := next(one for one in numbered if one not in names))
        if not (isinstance(weight, int | float) and math.isfinite(weight)):
            raise ValueError(f"The weight of {name} must be a finite number, not {weight!r}.")
        if inspect.iscoroutinefunction(function) or not _takes_two(function):
            raise TypeError(f"The reward {name} must be a plain function of (result, example).")
        named: Any = partial(function)
        named.__name__ = name
        weights[named] = weight
    return weights


def _takes_two(function: RewardFunction) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True
