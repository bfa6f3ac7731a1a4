"""The papers' main tables, as tasks, models and `--method` values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True, kw_only=True)
class Table:
    tasks: tuple[str, ...]
    models: tuple[str, ...]
    methods: tuple[str, ...]
    settings: tuple[str, ...]
    shots: int = 0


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
) -> list[tuple[str | None, list[tuple[Table, str]]]]:
    """Lists a paper's runs, grouped by model so that each model loads once."""
    if paper.lower() not in PAPERS:
        raise ValueError(f"Unknown paper {paper!r}. The papers are {', '.join(PAPERS)}.")
    known = {task: table for table in PAPERS[paper.lower()] for task in table.tasks}
    if unknown := [task for task in tasks if task not in known]:
        raise ValueError(f"That paper has no task {unknown[0]!r}. It has {', '.join(known)}.")
    runs: dict[str | None, list[tuple[Table, str]]] = {}
    for task in dict.fromkeys(tasks or known):
        for name in [model] if model or is_served else known[task].models:
            runs.setdefault(name, []).append((known[task], task))
    return list(runs.items())


def folder_name(model: str | None) -> str:
    return re.sub(r"[^\w.-]+", "-", PurePath(model or "server").name).strip(".") or "model"
