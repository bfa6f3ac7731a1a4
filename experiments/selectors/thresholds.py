"""Finds how often the answers above each probability are right, with a bound to rely on."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from ...nodes.voting.selector.report import Threshold

_SHARES_ANSWERED = (1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# Shared among the thresholds, so that a user may pick one after seeing them all (Bonferroni).
_RISK = 0.05


def thresholds(probabilities: NDArray[np.float64], are_right: NDArray[np.bool_]) -> list[Threshold]:
    """Lists thresholds from 0 up, each with Clopper and Pearson's lower bound."""
    surest_first = np.sort(probabilities)[::-1]
    lasts = [surest_first[math.ceil(share * len(are_right)) - 1] for share in _SHARES_ANSWERED[1:]]
    found = []
    for least in sorted({0.0, *(math.floor(1000 * last) / 1000 for last in lasts)}):
        given = are_right[probabilities >= least]
        test = binomtest(int(given.sum()), len(given), alternative="greater")
        bound = test.proportion_ci(1 - _RISK / len(_SHARES_ANSWERED)).low
        found.append(
            Threshold(
                min_probability=least,
                answered=len(given) / len(are_right),
                right=float(given.mean()),
                right_at_least=float(bound),
            )
        )
    return found
