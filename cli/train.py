"""Trains an adapter, and prints how each stage did on the held-out questions."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..experiments import Task, load_task
from ..graphs import GCoTSettings, RecRollSettings
from ..llm_backends.common.training_record import read_record
from ..training import TrainingSettings, distil, train_recroll
from ..training.folder import UNTRAINED
from ..views.terminal import literal
from .console import hide_weight_loading_bars, print_result
from .methods import check_names, parse_assignments

S = TypeVar("S", GCoTSettings, RecRollSettings)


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
    settings, training = _parsed(RecRollSettings, assignments, options)
    hide_weight_loading_bars()
    folder = train_recroll(
        model,
        task,
        out=out,
        settings=settings,
        demonstrations=demonstrations,
        steps=steps,
        training=training,
        held_out=held_out,
    )
    _print_stages(folder, "recroll")


def read_to_distil(
    questions: str,
    held_out: str | None,
    columns: Mapping[str, str | None],
    limit: int | None,
    metric: str | None,
    encoding: str | None,
) -> tuple[Task, int | Task | None]:
    """Returns the questions to learn from, and those to score on or their number."""
    shared: dict[str, Any] = {"metric": metric, "encoding": encoding}
    named: dict[str, Any] = {f"{role}_column": name for role, name in columns.items()}
    unlabelled = shared | {"limit": limit, "require_answers": False}
    if held_out is None or held_out.isdecimal():
        return load_task(questions, **unlabelled, **named), int(held_out) if held_out else None
    scored = load_task(held_out, **shared, **named)
    unanswered: dict[str, Any] = named | {"answer_column": None}
    for tried in (named, unanswered):  # the names may be that file's alone
        with suppress(ValueError):
            return load_task(questions, **unlabelled, **tried), scored
    return load_task(questions, **unlabelled), scored


def distil_on(
    model: str,
    task: Task,
    assignments: Sequence[str],
    options: Sequence[str],
    *,
    out: Path,
    selector: Path | None,
    min_confidence: float,
    search_dtype: str | None,
    held_out: int | Task | None,
) -> None:
    settings, training = _parsed(GCoTSettings, assignments, options)
    hide_weight_loading_bars()
    folder = distil(
        model,
        task,
        out=out,
        settings=settings,
        selector=selector,
        min_confidence=min_confidence,
        search_dtype=search_dtype,
        training=training,
        held_out=held_out,
    )
    _print_stages(folder, "greedy")


def _parsed(
    kind: type[S], assignments: Sequence[str], options: Sequence[str]
) -> tuple[S, TrainingSettings]:
    settings = parse_assignments(assignments, "--set")
    training = parse_assignments(options, "--train")
    check_names(settings, list(kind.model_fields))
    check_names(training, list(TrainingSettings.model_fields))
    return kind(**settings), TrainingSettings(**training)


def _print_stages(folder: Path, method: str) -> None:
    if os.environ.get("RANK", "0") != "0":  # of the processes that accelerate starts
        return
    record = read_record(folder) or {}
    scores = [
        f"  {name:12} {100 * score:5.1f}" + "  kept" * (name == record["kept"])
        for name, score in record["stages"].items()
        if score is not None
    ]
    lines = ["On the held-out questions, out of 100:", *scores] if scores else []
    if record["kept"] == UNTRAINED:
        lines.append(f"Training made the model worse, so the adapter in {folder} adds nothing.")
    else:
        lines.append(f"Saved {folder}. Use it with --model {folder} --method {method}.")
    print_result(literal("\n".join(lines)))
