"""What the benchmarks share: their options, resuming, and Markdown tables."""

import argparse
import asyncio
import json
import math
import multiprocessing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from backtrail.experiments import intervals

GRANITE = "ibm-granite/granite-4.0-350m"
SMOL_135M = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOL_1_7B = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMOL_3B = "HuggingFaceTB/SmolLM3-3B"

Row = dict[str, Any]


def options(
    doc: str | None,
    *,
    model: str | list[str] | None,
    out: str | None,
    limit: int | None = None,
    data: str | None = None,
) -> argparse.ArgumentParser:
    """Returns a parser with `--model`, `--limit` and `--out`, and a folder that holds `data`.

    A script that only times, and so stores nothing, has no `out`.
    """
    parser = argparse.ArgumentParser(description=doc)
    if data:
        parser.add_argument("data", type=Path, help=f"The folder that holds {data}.")
    if isinstance(model, list):
        parser.add_argument("--model", "--models", dest="models", nargs="+", default=model)
    else:
        parser.add_argument("--model", default=model, help="A Hugging Face id or a folder.")
    parser.add_argument("--limit", type=int, default=limit, help="The most questions of each set.")
    if out:
        parser.add_argument("--out", type=Path, default=Path("runs", out), help="Resumes there.")
    return parser


async def resumed(
    file: Path, jobs: Mapping[str, Callable[[], Awaitable[Row]]], at_once: int
) -> list[Row]:
    """Returns each job's row, and runs only those that the JSON Lines `file` does not hold yet."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    rows = {row["id"]: row for row in map(json.loads, file.read_text().splitlines())}
    room = asyncio.Semaphore(at_once)

    async def add(key: str) -> None:
        async with room:
            rows[key] = {"id": key, **await jobs[key]()}
        with file.open("a") as out:
            print(json.dumps(rows[key]), file=out)

    await asyncio.gather(*(add(key) for key in jobs if key not in rows))
    return [rows[key] for key in jobs]


def new_process() -> Executor:
    """Returns a process for work whose memory is to be measured by itself."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def points(estimate: intervals.Estimate, sign: str = "") -> str:
    """Writes an estimate out of 100, with its 95% interval as far as that is known."""
    value, low, high = ("" if math.isnan(one) else f"{100 * one:{sign}.1f}" for one in estimate)
    return f"{value} [{low}, {high}]" if low else value


def score(scores: Any) -> str:
    return points(intervals.mean(scores))


def gain(scores: Any, baseline: Any) -> str:
    """Writes the gain over a baseline on the same questions, or nothing for the baseline itself."""
    return "" if scores is baseline else points(intervals.paired_difference(scores, baseline), "+")


def spread(ratios: list[float]) -> Row:
    return {"Runs": len(ratios), "Median": median(ratios), "From": min(ratios), "To": max(ratios)}


def print_table(title: str, rows: Iterable[Row] | pd.DataFrame) -> None:
    """Prints a title and a Markdown table. A frame's index becomes its first columns."""
    if isinstance(rows, pd.DataFrame):
        rows = rows.reset_index().to_dict("records")
    rows = list(rows)
    columns = [*dict.fromkeys(name for row in rows for name in row)]
    print(f"\n{title}\n")
    if rows:
        print(table_line(columns), "|---" * len(columns) + "|", sep="\n")
        print(*(table_line(map(row.get, columns)) for row in rows), sep="\n", flush=True)


def table_line(cells: Iterable[object]) -> str:
    def text(cell: Any) -> str:
        if pd.isna(cell):
            return ""
        return f"{cell:.2f}" if isinstance(cell, float) else str(cell).replace("|", r"\|")

    return f"| {' | '.join(map(text, cells))} |"


def score_rows(
    frame: pd.DataFrame, *, ours: str | None = None, baseline: str | None = None
) -> list[Row]:
    """Makes a row for each method of `Results.to_pandas()`.

    It shows the gain of the method `ours` over each one, or each one's gain over `baseline`.
    """
    methods = dict(list(frame.groupby("method", sort=False)))
    scores = {name: own.score.to_numpy() for name, own in methods.items()}
    rows = []
    for name, own in methods.items():
        row = {"Method": name, "Score": score(scores[name])}
        if ours:
            row[f"Gain of {ours}"] = gain(scores[ours], scores[name])
        if baseline:
            row[f"Gain over {baseline}"] = gain(scores[name], scores[baseline])
        sure = own.probability.astype(float).fillna(own.confidence.astype(float)).fillna(0)
        rows.append(
            row
            | {
                "Best candidate": f"{100 * own.best_candidate.mean():.1f}",
                "Tokens": f"{own.tokens.mean():.0f}",
                "Seconds": own.seconds.mean(),
                "AUROC": points(intervals.auroc(sure, own.score == 1)),
                "Failed": own.error.count(),
            }
        )
    return rows
