"""`train_recroll` fine-tunes a LoRA adapter, so that a model makes use of RecRoll's rounds."""

import logging
import os
from pathlib import Path

from ..experiments import Task, load_task
from ..experiments.tasks.loader import Source
from ..graphs import RecRollSettings
from ..nodes.recroll.strategies import Verifier
from ..nodes.runtime.checks import checked_integer
from .base_job import checked_start
from .demonstrations import Demonstrations, read_demonstrations
from .held_out import split
from .job import Job, Rewards, graph_to_train, rows_to_imitate, weighted_rewards
from .settings import TrainingSettings

_log = logging.getLogger(__name__)


def train_recroll(
    model: str | os.PathLike[str],
    task: Task | Source,
    *,
    out: str | os.PathLike[str],
    settings: RecRollSettings | None = None,
    demonstrations: Demonstrations | None = None,
    steps: int = 100,
    training: TrainingSettings | None = None,
    rewards: Rewards = (),
    verifier: Verifier | None = None,
    held_out: int | Task | Source | None = None,
    progress: bool = True,
) -> Path:
    """Trains a LoRA adapter for RecRoll, and returns the folder `out`, which then holds it.

    `model` is a Hugging Face id or a folder, and `task` anything that `load_task` reads. A cold
    start on `demonstrations`, or else on the model's own right runs, is followed by `steps` of
    reinforcement learning, which is experimental; 0 leaves it out. `rewards` are functions of a
    run's output and its `Example`, in a list or in a dict with their weights. Each stage is scored
    on `held_out`: a task, or how many questions to set aside; by default a tenth, up to 100. The
    folder ends with the adapter that scored best, and reinforcement learning stops if it does harm.

    The same call resumes, also with more steps. Bad input raises a `ValueError` or a `TypeError`
    before anything is trained or written.
    """
    folder = Path(out).expanduser()
    name, training = checked_start(model, training, folder)
    if not checked_integer(steps, 0, 10**9, "steps") and not training.cold_start_epochs:
        raise ValueError("There is nothing to train: steps and cold_start_epochs are both 0.")
    weights = weighted_rewards(rewards)
    task = task if isinstance(task, Task) else load_task(task)
    shown = [] if demonstrations is None else read_demonstrations(demonstrations)
    if shown and not training.cold_start_epochs:
        _log.warning("cold_start_epochs is 0, so the demonstrations are not trained on.")
    kept, aside = split(task, held_out, {one.question for one in shown})
    graph = graph_to_train(name, settings, task, verifier, is_demonstrated=bool(shown))
    rows = rows_to_imitate(shown, graph, task, aside) if shown else None
    job = Job(
        model=name,
        settings=graph.settings,
        verifier=verifier,
        task=kept,
        held_out=aside,
        rows=rows,
        rewards=weights,
        training=training,
    )
    del graph  # it may have loaded the model, to see whether that thinks
    return job.run(folder, steps=steps, progress=progress)
