"""Builds the table that compares methods, from one row for each question."""

from typing import Any

import numpy as np
import pandas as pd

from . import intervals
from .intervals import UNKNOWN, Bleu, Estimate
from .merge import Stored
from .scores import metric_columns

Frame = Any
"""A DataFrame. pandas' own annotations cannot tell a column from a table."""


def summary_table(
    stored: Stored, questions: Frame, fields: Frame, metric: str, baseline: str
) -> pd.DataFrame:
    """Builds the table of methods. Under BLEU, `questions` has the task's own scores."""
    _, *others = metric_columns(stored.task["metric"] if metric == "bleu" else metric)
    column = "bleu" if metric == "bleu" else "score"
    by_method = {name: questions[questions.method == name].set_index("id") for name in stored.rows}
    table = {}
    for name, rows in by_method.items():
        answered = rows[rows.error.isna()]
        sees_gold = stored.methods[name]["sees_gold"]
        gain = UNKNOWN if name == baseline else difference(rows, by_method[baseline], column)
        own = fields[(fields.method == name) & fields.confidence.notna()]
        auroc = intervals.auroc(own.confidence, own.is_right) if len(own) else _auroc(answered)
        table[name] = {
            "n": len(rows),
            "missing": len(stored.planned[name]) - len(rows),
            "failed": len(rows) - len(answered),
            **_with_interval("score", _estimate(rows, column)),
            **_with_interval("difference", gain),
            **{other: rows[other].mean() for other in others},
            **({"bleu": _bleu(rows)(np.arange(len(rows)))} if others and len(rows) else {}),
            "best_candidate": rows.best_candidate.mean(),
            **_with_interval("auroc", UNKNOWN if sees_gold else auroc),
            "probability": answered.probability.mean(),
            "abstained": answered.abstained.mean(),
            "tokens": answered.tokens.mean(),
            "seconds": rows.seconds.mean(),
            "sees_gold": sees_gold,
        }
    frame = pd.DataFrame.from_dict(table, orient="index").rename_axis("method")
    frame.attrs = {"task": stored.task["name"], "metric": metric, "baseline": baseline}
    return frame


def _estimate(rows: Frame, column: str) -> Estimate:
    if column == "bleu":
        return intervals.bootstrap(_bleu(rows), len(rows))
    return intervals.mean(rows[column])


def difference(rows: Frame, baseline: Frame, column: str) -> Estimate:
    """Estimates the gain over the baseline, on the questions that both have."""
    shared = rows.index.intersection(baseline.index)
    rows, baseline = rows.loc[shared], baseline.loc[shared]
    if column != "bleu":
        return intervals.paired_difference(rows[column], baseline[column])
    ours, theirs = _bleu(rows), _bleu(baseline)
    return intervals.bootstrap(lambda chosen: ours(chosen) - theirs(chosen), len(shared))


def _auroc(rows: Frame) -> Estimate:
    if len(judged := rows[rows.probability.notna()]):
        return intervals.auroc(judged.probability, judged.score == 1)
    # With a single path, confidence is only 0 for a blank answer and 1 for any other.
    if not ((rows.confidence > 0) & (rows.confidence < 1)).any():
        return UNKNOWN
    return intervals.auroc(rows.confidence, rows.score == 1)


def _bleu(rows: Frame) -> Bleu:
    return Bleu(list(rows.answer), list(rows.gold))


def _with_interval(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
