"""Reads a run's results, and scores them into tables."""

import os
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from . import revote as rescoring
from . import tables
from .budgets import budget_table
from .merge import Stored, join
from .metrics import METRICS
from .model_names import with_full_model_names
from .scores import field_records, path_records, question_record
from .shards import check_shards
from .spreadsheet import write_csv
from .store import Row, read_folders, run_files


class Results:
    """Results hold the answers of some methods on one task, and their scores from 0 to 1.

    Only `evaluate` and `load_results` make one.
    """

    def __init__(self, stored: Stored) -> None:
        self._stored, self._metric = stored, stored.task["metric"]

    @property
    def methods(self) -> dict[str, dict[str, Any]]:
        """Gives each method's `model`, `settings` and `functions`, and whether it `sees_gold`."""
        return deepcopy(self._stored.methods)

    def summary(self, *, metric: str | None = None, baseline: str | None = None) -> pd.DataFrame:
        """Tabulates each method's score, its gain over the first or `baseline`, and its cost."""
        baseline = self._checked(next(iter(self._stored.rows)) if baseline is None else baseline)
        questions = self.to_pandas(metric=metric)
        return tables.summary_table(
            self._stored, questions, self._fields, metric or self._metric, baseline
        )

    def to_pandas(self, *, metric: str | None = None) -> pd.DataFrame:
        """Returns a row for each method and question, scored by the task's metric or `metric`."""
        known = dict.fromkeys([self._metric, *METRICS, "bleu"])
        if metric is not None and metric not in known:
            raise ValueError(f"This task has the metrics {', '.join(known)}, not {metric!r}.")
        is_own = metric in (None, "bleu", self._metric)  # BLEU scores a whole corpus
        return self._questions.copy() if is_own else self._scored(metric or "")

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Saves `to_pandas()`, with an apostrophe before text that looks like a formula."""
        write_csv(self._questions, path)

    def by_budget(self, *, metric: str | None = None) -> pd.DataFrame:
        """Returns each method's score and cost, also at each smaller `k` or `max_rounds`.

        Those are replayed from the stored paths or rounds, and their seconds are estimates.
        """
        return budget_table(self._stored, self.summary(metric=metric), metric or self._metric)

    def by_field(self) -> pd.DataFrame:
        """Returns each method's share of right values in each field of labelled objects."""
        shares: Any = self._fields.groupby(["field", "method"], sort=False).is_right.mean()
        return shares.unstack(sort=False) if len(shares) else pd.DataFrame()

    def by_rank(self) -> pd.DataFrame:
        """Returns the share of right paths at each first-token rank, before any backtracking."""
        unranked = [
            name
            for name, method in self._stored.methods.items()
            if method["settings"].get("branching") in ("sampled", "beam")
        ]
        return tables.rank_table(self._paths, unranked)

    def backtracking(self) -> pd.DataFrame:
        """Returns the shares of `questions` and `branches` that have a fork.

        Of those branches, a fork `fixed` its parent's wrong answer, or `broke` its right one.
        """
        able = [
            name
            for name, method in self._stored.methods.items()
            if method["settings"].get("backtracking", "none") != "none"
        ]
        return tables.backtracking_table(self._paths, able)

    def result(self, method: str, id: int) -> dict[str, Any]:
        """Returns the graph's whole output for one question, with that `question`."""
        row = self._stored.rows[self._checked(method)].get(id)
        if row is None or row["result"] is None:
            cause = row["error"] if row else "it was not asked"
            raise ValueError(f"{method} has no result for the question with id {id!r}: {cause}")
        return {"question": row["question"], **deepcopy(row["result"])}

    def rescore(self, method: str, /, *, name: str | None = None, **changes: Any) -> "Results":
        """Adds a method to a copy of these results: `method`'s stored paths under another vote.

        It takes `tau`, `scoring`, `prior`, `prior_power`, `coverage`, `aggregation`, `match_facts`,
        `representative`, `embeddings`, `selector`, `min_probability`, a lower `k` or `k_backtrack`,
        and `backtracking="none"`.
        """
        stored = self._stored
        shown = (f"{k}={_short_name(v)}" for k, v in changes.items())
        name = name or " ".join([method, *shown])
        if name in stored.rows:
            raise ValueError(f"There is already a method named {name!r}.")
        rows = list(stored.rows[self._checked(method)].values())
        described, rows = rescoring.rescore(stored.methods[method], rows, name, changes)
        return Results(
            replace(
                stored,
                methods={**stored.methods, name: described},
                rows={**stored.rows, name: {row["id"]: row for row in rows}},
                planned={**stored.planned, name: stored.planned[method]},
            )
        )

    def __repr__(self) -> str:
        return self.summary().round(3).to_string()

    def _repr_html_(self) -> str:
        return self.summary().round(3).to_html()

    @cached_property
    def _questions(self) -> pd.DataFrame:
        return self._scored(self._metric)

    def _scored(self, metric: str) -> pd.DataFrame:
        frame = pd.DataFrame([question_record(row, metric) for row in self._rows()])
        return frame.astype(
            dict.fromkeys(["confidence", "probability", "tokens", "seconds"], float)
        )

    @cached_property
    def _fields(self) -> pd.DataFrame:
        rows = self._rows() if self._metric == "fields" else []
        types = {"method": str, "field": str, "is_right": bool, "confidence": float}
        records = [record for row in rows for record in field_records(row)]
        return pd.DataFrame(records, columns=pd.Index(list(types))).astype(types)

    @cached_property
    def _paths(self) -> pd.DataFrame:
        records = [record for row in self._rows() for record in path_records(row, self._metric)]
        types = {"method": str, "id": int, "rank": int, "is_fork": bool, "is_right": bool}
        return pd.DataFrame(records, columns=pd.Index(list(types))).astype(types)

    def _rows(self) -> list[Row]:
        return [rows[id] for rows in self._stored.rows.values() for id in sorted(rows)]

    def _checked(self, method: str) -> str:
        if method not in self._stored.rows:
            raise ValueError(f"There is no method {method!r} among {list(self._stored.rows)}.")
        return method


def _short_name(value: object) -> object:
    is_plain = isinstance(value, str | int | float | os.PathLike)
    return value if is_plain else getattr(value, "__name__", type(value).__name__)


def load_results(*folders: str | os.PathLike[str]) -> Results:
    """Joins the runs and shards of one task."""
    first, *others = load_each_task(*folders)
    if others:
        raise ValueError("The folders hold different tasks. Load each task by itself.")
    return first


def run_folders(*folders: str | os.PathLike[str]) -> list[Path]:
    """Lists the folders that hold runs: each one given, or else those inside it."""
    runs: list[Path] = []
    for path in (Path(folder).expanduser() for folder in folders):
        inside = [path] if run_files(path) else [*filter(run_files, sorted(path.glob("*/**/")))]
        if not inside:
            raise ValueError(f"{path} {'holds no run' if path.is_dir() else 'is not a folder'}.")
        runs += inside
    return runs


def load_each_task(*folders: str | os.PathLike[str]) -> list[Results]:
    sections = with_full_model_names(read_folders(run_folders(*folders)))
    check_shards(sections)
    found = [Results(stored) for stored in join(sections) if any(stored.rows.values())]
    if not found:
        raise ValueError(
            "No question has finished yet." if folders else "Give at least one folder."
        )
    return found
