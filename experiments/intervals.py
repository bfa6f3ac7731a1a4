"""Estimates scores, with their 95% intervals."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sacrebleu.metrics.bleu import BLEU
from scipy.stats import binomtest

_Z = 1.959964
_RESAMPLES = 2000
_MIN_TO_RESAMPLE = 5

Indices = NDArray[np.int64]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def mean(scores: ArrayLike) -> Estimate:
    """Estimates a mean score, by Wilson's interval or, for partial scores, the bootstrap."""
    values = np.asarray(scores, dtype=float)
    if not len(values):
        return UNKNOWN
    # Equal scores give the bootstrap no spread. Wilson's bound is safe, as 0s and 1s vary the most.
    if not (_is_binary(values) or np.ptp(values) == 0):
        return _padded_bootstrap(values, 0)
    share, count = float(values.mean()), len(values)
    # SciPy counts whole successes, so equal partial scores take the counts on either side.
    low, high = (
        binomtest(whole(round(share * count, 9)), count).proportion_ci(method="wilson")[side]
        for side, whole in enumerate((math.floor, math.ceil))
    )
    return Estimate(share, min(share, float(low)), max(share, float(high)))


def paired_difference(scores: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Estimates the gain over a baseline on the same questions.

    It uses Agresti and Min's interval for right and wrong, and the bootstrap for partial scores.
    """
    gains = np.asarray(scores, dtype=float) - np.asarray(baseline, dtype=float)
    if not len(gains):
        return UNKNOWN
    if not (_is_binary(np.abs(gains)) or np.ptp(gains) == 0):
        return _padded_bootstrap(gains, -1)
    n, net, value = len(gains) + 2, float(gains.sum()), float(gains.mean())
    reach = _Z * math.sqrt(np.abs(gains).sum() + 1 - net**2 / n) / n
    return Estimate(value, max(-1, net / n - reach), min(1, net / n + reach))


def auroc(confidences: ArrayLike, are_right: ArrayLike) -> Estimate:
    """Estimates how often a right answer is more confident than a wrong one. Ties count half."""
    levels, places = np.unique(np.asarray(confidences, dtype=float), return_inverse=True)
    is_right = np.asarray(are_right, dtype=bool)
    if len(levels) < 2 or is_right.all() or not is_right.any():
        return UNKNOWN

    def area(rows: Indices) -> float:
        right, wrong = (
            np.bincount(places[rows][side], minlength=len(levels))
            for side in (is_right[rows], ~is_right[rows])
        )
        pairs = right.sum() * wrong.sum()
        return right @ (wrong.cumsum() - wrong / 2) / pairs if pairs else math.nan

    found = bootstrap(area, len(places))
    is_enough = min(is_right.sum(), (~is_right).sum()) >= _MIN_TO_RESAMPLE
    return found if is_enough else UNKNOWN._replace(value=found.value)


class Bleu:
    """Computes sacrebleu's corpus BLEU, from 0 to 1, over any choice of the answers."""

    def __init__(self, answers: Sequence[str], golds: Sequence[Sequence[str]]) -> None:
        metric = BLEU(effective_order=True)
        scores = (metric.sentence_score(a, g or [""]) for a, g in zip(answers, golds, strict=True))
        self._counts = np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores])

    def __call__(self, rows: Indices) -> float:
        length, wanted, *grams = self._counts[rows].sum(axis=0).tolist()
        # Only the orders that there are: answers of one or two words would otherwise all score 0.
        found = BLEU.compute_bleu(grams[:4], grams[4:], length, wanted, "exp", effective_order=True)
        return found.score / 100


def bootstrap(statistic: Callable[[Indices], float], count: int) -> Estimate:
    """Estimates a statistic's interval from seeded resamples of the questions."""
    if not count:
        return UNKNOWN
    rng = np.random.default_rng(0)
    values = [statistic(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return Estimate(float(statistic(np.arange(count))), low, high)


def _padded_bootstrap(values: NDArray[np.float64], least: float) -> Estimate:
    """Bootstraps a mean with one more value at each extreme, which a small sample may lack."""
    padded, value = np.append(values, [least, 1]), float(values.mean())
    _, low, high = bootstrap(lambda rows: padded[rows].mean(), len(padded))
    return Estimate(value, min(low, value), max(high, value))


def _is_binary(values: NDArray[np.float64]) -> bool:
    return bool(np.isin(values, (0, 1)).all())
