"""What `train_recroll` and `distil` share: a model, its questions, and the checks of both."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..experiments import Task
from ..experiments.batch import graph_input
from ..experiments.tasks.task import fingerprint
from ..graphs import ReasoningGraph
from ..llm_backends import Backend
from ..llm_backends.common.identity import digest_of, digest_of_files
from ..llm_backends.common.secret import without_secrets
from ..llm_backends.common.training_record import read_record
from .folder import FunctionWatcher, TrainingFolder
from .rows import Row
from .settings import TrainingSettings, as_begun

if TYPE_CHECKING:
    from .policy import Policy

_LONGEST_TRIED = 16


@dataclass(frozen=True, kw_only=True)
class BaseJob(ABC):
    """The checked arguments of one call that trains."""

    begun_by: ClassVar[str]
    imitation: ClassVar[str]
    """The name of the supervised stage."""

    model: str
    task: Task
    held_out: Task
    training: TrainingSettings
    verifier: Any

    @abstractmethod
    def graph_on(self, backend: Backend) -> ReasoningGraph[Any]:
        """Builds the graph that the model is trained for, and scored in."""

    @abstractmethod
    def rows_for(self, policy: "Policy", folder: TrainingFolder, *, progress: bool) -> list[Row]:
        """Returns the rows of the supervised stage."""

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
        }

    def functions(self) -> dict[str, object]:
        """Returns the user's functions that decide what is learnt."""
        metric = self.task._scorer if self.task.metric == "custom" else None
        return {"verifier": self.verifier, "metric": metric}

    def run(self, out: Path, *, steps: int, progress: bool) -> Path:
        """Does whatever the folder does not hold yet, and returns that."""
        folder = TrainingFolder(out, self.plan(), FunctionWatcher(self.functions()))

        from .stages import run_stages  # TRL takes seconds to import

        run_stages(self, folder, steps=steps, progress=progress)
        return out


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
