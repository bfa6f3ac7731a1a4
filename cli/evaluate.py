"""Runs methods on a task. Progress goes to standard error, the tables to standard output."""

import gc
import re
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..experiments import Task, evaluate
from ..graphs import ReasoningGraph
from ..llm_backends import Backend, CachedBackend
from ..views.report import describe
from ..views.terminal import literal, render_report
from .console import exit_on_interrupt, hide_weight_loading_bars, print_error, print_result

_ERRORS_SHOWN = 3


def parse_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", shard)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise ValueError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {shard!r}.")
    return int(found[1]), int(found[2])


def with_cache(backend: Backend, cache: Path | None) -> Backend:
    return backend if cache is None else CachedBackend(backend, cache)


def compare(
    graphs: Mapping[str, ReasoningGraph[Any]],
    task: Task,
    out: Path,
    shard: tuple[int, int],
    *,
    heading: str | None = None,
) -> bool:
    """Runs the methods and prints their tables. Returns True if one failed on every question."""
    gc.collect()  # an earlier model's graphs hold it in cycles, and this one needs the room
    note = "\nStopped. The same command goes on from here."
    with redirect_stdout(sys.stderr), exit_on_interrupt(lambda: print(note, flush=True)):
        hide_weight_loading_bars()
        results = evaluate(graphs, task, out=out, shard=shard)
    if heading:
        print_result(literal(heading, "bold"))
    report = describe(results)
    print_result(render_report(report))
    errors = Counter(results.to_pandas()["error"].dropna())
    for error, count in errors.most_common(_ERRORS_SHOWN):
        print_error(f"{count} failed with {error}")
    return any(row["failed"] == row["n"] for row in report.summary.values())
