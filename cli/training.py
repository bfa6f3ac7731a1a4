"""Trains an adapter, and prints how each stage did on the held-out questions."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..experiments import Task
from ..graphs import RecRollSettings
from ..llm_backends.training_record import read_record
from ..training import TrainingSettings, train_recroll
from ..views.terminal import literal
from .methods import check_names, parse_assignments
from .output import hide_weight_loading_bars, print_result


def train_on(
    model: str,
    task: Task,
    assignments: Sequence[str],
    options: Sequence[str],
    *,
    out: Path,
    demonstrations: Path | None,
    steps: int,
    held_out: int | None,
) -> None:
    settings = parse_assignments(assignments, "--set")
    training = parse_assignments(options, "--train")
    check_names(settings, list(RecRollSettings.model_fields))
    check_names(training, list(TrainingSettings.model_fields))
    hide_weight_loading_bars()
    folder = train_recroll(
        model,
        task,
        out=out,
        settings=RecRollSettings(**settings),
        demonstrations=demonstrations,
        steps=steps,
        training=TrainingSettings(**training),
        held_out=held_out,
    )
    if os.environ.get("RANK", "0") == "0":  # of the processes that accelerate starts
        stages = (read_record(folder) or {})["stages"].items()
        scores = [f"  {name:12} {100 * score:5.1f}" for name, score in stages if score is not None]
        lines = ["On the held-out questions, out of 100:", *scores] if scores else []
        lines.append(f"Saved {folder}. Use it with --model {folder} --method recroll.")
        print_result(literal("\n".join(lines)))
