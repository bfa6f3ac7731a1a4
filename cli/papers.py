"""The papers' main tables, as tasks, models and `--method` values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from .methods import parse_assignments, split_words


@dataclass(frozen=True, kw_only=True)
class Table:
    tasks: tuple[str, ...]
    models: tuple[str, ...]
    methods: tuple[str, ...]
    settings: tuple[str, ...]
    shots: int = 0


@dataclass(frozen=True)
class Column:
    """One task of a table, and the name or file that `load_task` reads it from."""

    table: Table
    name: str
    source: str
    options: dict[str, Any]


_GEMMA, _LLAMA = "google/gemma-7b", "meta-llama/Llama-3.1-8B"
_SINGLE_PATH = ("greedy", "temperature", "top_k", "beam")
_GCOT = ("gcot_paper scoring=span_align", "gcot_paper")

PAPERS = {
    "gcot": (
        Table(
            tasks=("gsm8k", "multiarith", "sports_understanding"),
            models=("mistralai/Mistral-7B-v0.1", _GEMMA, _LLAMA),
            methods=(
                *_SINGLE_PATH,
                "cot_decoding extraction=rule",
                "self_consistency extraction=rule",
                *_GCOT,
            ),
            settings=("extraction=template",),
        ),
        Table(
            tasks=("squad", "barqa", "auto_categorization"),
            models=(_GEMMA, _LLAMA, "Qwen/Qwen2.5-14B"),
            methods=(*_SINGLE_PATH, "cot_decoding", "self_consistency", *_GCOT),
            settings=("extraction=template",),
        ),
    ),
    "recroll": (
        Table(
            tasks=("sudoku", "rotate_matrix", "word_sorting"),
            models=("Qwen/Qwen3-8B",),
            methods=("native_cot", "recroll_paper"),
            # The paper gives no budget. Eight such rounds are 32,768 tokens.
            settings=("max_new_tokens=3584", "max_summary_tokens=512"),
            shots=4,
        ),
    ),
}


def plan(
    paper: str, tasks: Sequence[str], model: str | None, *, is_served: bool
) -> list[tuple[str | None, list[Column]]]:
    """Lists a paper's runs, grouped by model so that each model loads once.

    A task's name may be followed by `file=PATH`, or by the options of a generated task.
    """
    if paper.lower() not in PAPERS:
        raise ValueError(f"Unknown paper {paper!r}. The papers are {', '.join(PAPERS)}.")
    known = {task: table for table in PAPERS[paper.lower()] for task in table.tasks}
    columns: dict[str, Column] = {}
    for given in tasks or known:
        task, *words = split_words(given) or [""]
        if task not in known:
            raise ValueError(f"That paper has no task {task!r}. It has {', '.join(known)}.")
        options = parse_assignments(words, "--task")
        column = Column(known[task], task, str(options.pop("file", task)), options)
        if columns.setdefault(task, column) != column:
            raise ValueError(f"--task {task} is given twice, and both would share a folder.")
    runs: dict[str | None, list[Column]] = {}
    for column in columns.values():
        for name in [model] if model or is_served else column.table.models:
            runs.setdefault(name, []).append(column)
    return list(runs.items())


def folder_name(model: str | None) -> str:
    return re.sub(r"[^\w.-]+", "-", PurePath(model or "server").name).strip(".") or "model"
