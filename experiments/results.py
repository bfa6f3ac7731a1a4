"""Reads a run's results, and scores them into tables."""

import csv
import json
import os
import re
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from ..nodes.runtime.files import replacing
from . import revote
from .budgets import Curves
from .merge import Stored, check_shards, join
from .metrics import METRICS
from .scores import field_records, path_records, question_record
from .store import run_folders
from .summary import Frame, summary_table
from .thresholds import threshold_for
from .upgrade import load_sections

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+\.?\d*")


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
        return summary_table(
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
        is_file = isinstance(path, str | os.PathLike) and "://" not in str(path)
        with replacing(path) if is_file else nullcontext(path) as draft:  # pandas takes streams too
            self._questions.map(_spreadsheet_cell).to_csv(
                draft,
                index=False,
                encoding="utf-8-sig",  # its byte-order mark tells Excel that it is UTF-8
                errors="backslashreplace",
                quoting=csv.QUOTE_NONNUMERIC,
            )

    def by_budget(self, *, metric: str | None = None) -> pd.DataFrame:
        """Returns each method's score and cost, also at each smaller `k` or `max_rounds`.

        Those are replayed from the stored paths or rounds, and their seconds are estimates.
        """
        return self._curves(metric).table

    def by_field(self) -> pd.DataFrame:
        """Returns each method's share of right values in each field of labelled objects."""
        shares: Any = self._fields.groupby(["field", "method"], sort=False).is_right.mean()
        return shares.unstack(sort=False) if len(shares) else pd.DataFrame()

    def by_rank(self) -> pd.DataFrame:
        """Returns the share of right paths at each first-token rank, before any backtracking."""
        paths = self._paths
        ranked = paths.method.isin(self._methods_without("branching", "sampled", "beam"))
        return paths[ranked & ~paths.is_fork].groupby(["rank", "method"]).is_right.mean().unstack()

    def backtracking(self) -> pd.DataFrame:
        """Returns the shares of `questions` and `branches` that have a fork.

        Of those branches, a fork `fixed` its parent's wrong answer, or `broke` its right one.
        """
        paths, keys = self._paths, ["method", "id", "rank"]
        parents = paths[~paths.is_fork].groupby(keys).is_right.any()
        forks = paths[paths.is_fork].groupby(keys).is_right.any()
        forked = pd.Series(parents.index.isin(forks.index), parents.index)
        was_right = parents[forks.index]
        shares: dict[str, Frame] = {
            "questions": forked.groupby(["method", "id"]).any(),
            "branches": forked,
            "fixed": ~was_right & forks,
            "broke": was_right & ~forks,
        }
        table: Frame = pd.DataFrame({k: one.groupby("method").mean() for k, one in shares.items()})
        able = self._methods_without("backtracking", "none", None)
        return table.loc[[name for name in able if name in table.index]].astype(float)

    def threshold(self, method: str, *, mistakes: float) -> float:
        """Returns the `min_probability` that keeps unflagged wrong answers to a share of all.

        That holds on average, over questions like these. An answer below full score is wrong.
        """
        if self._stored.methods[self._checked(method)]["sees_gold"]:
            raise ValueError(f"{method} saw the gold answers, which it would not in use.")
        rows: Frame = self._questions[self._questions.method == method]
        answered = rows[rows.error.isna()]
        if answered.confidence.isna().any():
            raise ValueError(f"{method} reports no confidence.")
        sure = answered.probability.fillna(answered.confidence)
        return threshold_for(sure[answered.score < 1], len(rows), mistakes)

    def result(self, method: str, id: int | str) -> dict[str, Any]:
        """Returns one question's whole output, by its `id`, or by its `row_id` as a string."""
        rows = self._stored.rows[self._checked(method)]
        named = [place for place, own in self._row_ids.items() if str(own) == id]
        if named[1:]:
            raise ValueError(f"Several rows are called {id!r}. Give one of their ids, {named}.")
        row = rows.get(named[0] if named else id)  # type: ignore[arg-type]
        if row is None or row["result"] is None:
            cause = row["error"] if row else "it was not asked"
            if not row and id in self._row_ids.values() and not isinstance(id, str):
                cause = f"give a row_id as a string, such as '{id}'"
            raise ValueError(f"{method} has no result for the question with id {id!r}: {cause}")
        return {"question": row["question"], **deepcopy(row["result"])}

    def rescore(self, method: str, /, *, name: str | None = None, **changes: Any) -> "Results":
        """Adds a method to a copy of these results: `method`'s stored paths under another vote.

        It takes `tau`, `scoring`, `prior`, `prior_power`, `aggregation`, `match_facts`,
        `representative`, `embeddings`, `selector`, `min_probability`, a lower `k` or `k_backtrack`,
        and `backtracking="none"`.
        """
        stored = self._stored
        shown = (f"{k}={_short_name(v)}" for k, v in changes.items())
        name = name or " ".join([method, *shown])
        if name in stored.rows:
            raise ValueError(f"There is already a method named {name!r}.")
        rows = list(stored.rows[self._checked(method)].values())
        described, rows = revote.rescore(stored.methods[method], rows, name, changes)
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

    @cached_property
    def _row_ids(self) -> dict[int, str | int]:
        return {row["id"]: row["row_id"] for row in self._stored.all_rows() if "row_id" in row}

    def _curves(self, metric: str | None) -> Curves:
        return Curves(self._stored, self.summary(metric=metric), self.to_pandas(metric=metric))

    def _scored(self, metric: str) -> pd.DataFrame:
        frame = pd.DataFrame([question_record(row, metric) for row in self._stored.all_rows()])
        if self._row_ids:
            frame.insert(2, "row_id", pd.Series(map(self._row_ids.get, frame["id"]), dtype=object))
        return frame.astype(
            dict.fromkeys(["confidence", "probability", "tokens", "seconds"], float)
        )

    @cached_property
    def _fields(self) -> pd.DataFrame:
        rows = self._stored.all_rows() if self._metric == "fields" else []
        types = {"method": str, "field": str, "is_right": bool, "confidence": float}
        records = [record for row in rows for record in field_records(row)]
        return pd.DataFrame(records, columns=pd.Index(list(types))).astype(types)

    @cached_property
    def _paths(self) -> Frame:
        records = [
            record for row in self._stored.all_rows() for record in path_records(row, self._metric)
        ]
        types = {"method": str, "id": int, "rank": int, "is_fork": bool, "is_right": bool}
        return pd.DataFrame(records, columns=pd.Index(list(types))).astype(types)

    def _methods_without(self, setting: str, *values: object) -> list[str]:
        methods = self._stored.methods.items()
        return [name for name, method in methods if method["settings"].get(setting) not in values]

    def _checked(self, method: str) -> str:
        if method not in self._stored.rows:
            raise ValueError(f"There is no method {method!r} among {list(self._stored.rows)}.")
        return method


def _spreadsheet_cell(cell: object) -> object:
    if isinstance(cell, list):
        cell = cell[0] if len(cell) == 1 else json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _short_name(value: object) -> object:
    is_plain = isinstance(value, str | int | float | os.PathLike)
    return value if is_plain else getattr(value, "__name__", type(value).__name__)


def load_results(*folders: str | os.PathLike[str]) -> Results:
    """Joins the runs and shards of one task."""
    first, *others = load_each_task(*folders)
    if others:
        raise ValueError("The folders hold different tasks. Load each task by itself.")
    return first


def load_each_task(*folders: str | os.PathLike[str]) -> list[Results]:
    """Joins the runs and shards in these folders, into one `Results` for each task."""
    sections = load_sections(run_folders(*folders))
    check_shards(sections)
    found = [Results(stored) for stored in join(sections) if any(stored.rows.values())]
    if not found:
        raise ValueError(
            "No question has finished yet." if folders else "Give at least one folder."
        )
    return found
