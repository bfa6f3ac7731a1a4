"""`train_recroll` fine-tunes a LoRA adapter, so that a model makes use of RecRoll's rounds."""

import logging
import os
from functools import partial
from pathlib import Path

from ..experiments import Task, load_task
from ..experiments.tasks.loader import Source
from ..experiments.tasks.task import fingerprint
from ..graphs import RecRollSettings, create_recroll
from ..llm_backends import TransformersBackend
from ..nodes.recroll.strategies import Verifier
from ..nodes.runtime.checks import checked_integer
from ..nodes.runtime.settings import changed, recorded
from .demonstrations import Demonstrations, read_demonstrations, rows_to_imitate
from .held_out import split
from .job import Job, checked_start, settings_for, try_longest_questions
from .rewards import Rewards, name_of, weighted_rewards
from .rows import Graph, label_token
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
    graph = _graph_to_train(name, settings, task, verifier, is_demonstrated=bool(shown))
    rows = rows_to_imitate(shown, graph, task, aside) if shown else None
    settings = graph.settings
    del graph  # it may have loaded the model, to see whether that thinks

    from .cold_start import own_rows  # TRL takes seconds to import, and is optional
    from .stages import run_stages

    job = Job(
        begun_by="train_recroll",
        model=name,
        out=folder,
        task=kept,
        held_out=aside,
        training=training,
        verifier=verifier,
        graph_on=partial(create_recroll, settings=settings, verifier=verifier),
        make_rows=lambda policy: rows or own_rows(policy, kept),
        details={
            "settings": recorded(settings),
            "demonstration": rows and fingerprint([vars(row) for row in rows]),
            "reward": {name_of(function): weight for function, weight in weights.items()},
        },
        steps=steps,
        rewards=weights,
    )
    return run_stages(job, progress=progress)


def _graph_to_train(
    model: str,
    settings: RecRollSettings | None,
    task: Task,
    verifier: Verifier | None,
    *,
    is_demonstrated: bool,
) -> Graph:
    """Builds the graph with all that the task implies, and checks that the model can learn it."""
    backend = TransformersBackend(model)
    settings = create_recroll(backend, settings, verifier=verifier).settings
    if (traceback := settings.traceback or "start") in ("adaptive", "sdlg"):
        raise ValueError(
            f"The traceback {traceback} does not go on from the model's summaries, so it has "
            "nothing to train. Leave it unset, or use model."
        )
    settings = settings_for(settings, task, is_short=is_demonstrated or task._has_short_answers)
    graph = create_recroll(backend, changed(settings, {"traceback": traceback}), verifier=verifier)
    tokenizer = backend.load_tokenizer()
    if "confident" in (graph.settings.criteria or ()):
        for reply in ("Yes", "No"):
            label_token(tokenizer, reply)  # raises if the model has none
    try_longest_questions(graph, task)
    return graph
