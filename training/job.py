"""What `train_recroll` and `distil` share: their checks, and the job that both hand on."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ..experiments import Task
from ..experiments.tasks.task import fingerprint, graph_input, task_context
from ..graphs import ReasoningGraph
from ..llm_backends import Backend
from ..llm_backends.common.identity import digest_of, digest_of_files
from ..llm_backends.common.secret import without_secrets
from ..llm_backends.common.training_record import read_record
from ..nodes.runtime.settings import Settings, changed
from .rewards import RewardFunction, name_of
from .rows import Row
from .settings import TrainingSettings, as_begun

if TYPE_CHECKING:
    from .policy import Policy

S = TypeVar("S", bound=Settings)

_LONGEST_TRIED = 16


@dataclass(frozen=True, kw_only=True)
class Job:
    """The checked arguments of one call that trains."""

    begun_by: Literal["train_recroll", "distil"]
    model: str
    out: Path
    task: Task
    held_out: Task
    training: TrainingSettings
    verifier: object
    graph_on: Callable[[Backend], ReasoningGraph[Any]]
    """Builds the graph that the model is trained for, and scored in."""
    make_rows: Callable[["Policy"], list[Row]]
    """Returns the rows of the supervised stage."""
    details: Mapping[str, Any]
    """The other arguments that must be the same for the job to resume."""
    steps: int = 0
    rewards: Mapping[RewardFunction, float] = field(default_factory=dict)

    def plan(self) -> dict[str, Any]:
        """Describes the job, so that a folder can tell whether it holds the same one."""

        def digest(task: Task) -> str:
            return fingerprint([task.metric, *((one.question, one.answers) for one in task)])

        return {
            "begun_by": self.begun_by,
            "model": os.path.abspath(self.model) if os.path.isdir(self.model) else self.model,
            "weights": _weights_of(self.model),
            "settings": {},
            "training": without_secrets(self.training.model_dump(mode="json")),
            "task": digest(self.task),
            "held_out": digest(self.held_out),
            **self.details,
        }

    def functions(self) -> dict[str, object]:
        """Returns the user's functions that decide what is learnt."""
        metric = self.task._scorer if self.task.metric == "custom" else None
        rewards = {f"reward {name_of(function)}": function for function in self.rewards}
        return {"verifier": self.verifier, "metric": metric, **rewards}


def checked_start(model: object, training: object, out: Path) -> tuple[str, TrainingSettings]:
    """Returns the model's name, and the settings with which training in `out` begins or resumes."""
    if missing := [name for name in ("trl", "peft") if not find_spec(name)]:
        raise ValueError(f"Training needs {missing[0]}: install backtrail[train].")
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be a Hugging Face id or a folder, not {type(model).__name__}.")
    if not isinstance(training := training or TrainingSettings(), TrainingSettings):
        raise TypeError(f"training must be a TrainingSettings, not {type(training).__name__}.")
    if record := read_record(out):
        training = as_begun(training, record.get("training", {}))
    return os.path.expanduser(model), training


def settings_for(settings: S, *tasks: Task, is_short: bool) -> S:
    """Adds what the tasks imply, such as few-shot examples and short answers."""
    implied = {name: one for task in tasks for name, one in task_context(settings, task).items()}
    if is_short and settings.answer_format == "auto":
        implied["answer_format"] = "short"
    return changed(settings, implied)


def try_longest_questions(graph: ReasoningGraph[Any], task: Task) -> None:
    """Raises ValueError if one of them does not fit the model, or the settings are at fault."""
    for example in sorted(task, key=lambda one: -len(one.question))[:_LONGEST_TRIED]:
        context = {**example.settings}
        try:
            graph.invoke(graph_input(example), context=context, interrupt_after=["prepare"])
        except ValueError as error:
            raise ValueError(f"Question {example.id + 1}: {error}") from None


def _weights_of(model: str) -> list[str]:
    """Identifies a model, and any base of it, by a hub's commit or a digest of its files."""
    from ..llm_backends.local.hub_files import HubFiles

    files = HubFiles(model, {})
    both = [files, files.base()] if files.adapter else [files]
    weights = [one.commit or digest_of_files(one.name) for one in both]
    return weights + [digest_of(files.adapter)] * bool(files.adapter)
