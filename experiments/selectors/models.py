"""Fits the selector's two logistic regressions, and its thresholds for abstaining."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from ...nodes.voting.selector.features import OF_THE_VOTE, Features
from ...nodes.voting.selector.model import probability
from ...nodes.voting.selector.report import Threshold
from .questions import Question

_RANKER_C = 0.1
# Paths' errors are correlated, so weights are sharpened to let one good path outvote poor ones.
_SHARPNESS = 2
_CALIBRATION_CS, _FOLDS = (0.01, 0.1, 1), 5
# The vote's few features are the most telling, so they are regularised less than the others.
_VOTE_FEATURE_SCALE = 6

_SHARES_ANSWERED = (1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
# Shared among the thresholds, so that a user may pick one after seeing them all (Bonferroni).
_RISK = 0.05


class Fitted(NamedTuple):
    """A selector's weights, for unscaled features, and how it did on held-out questions."""

    ranker: Features
    calibration: Features
    bias: float
    scores: Any
    default_scores: Any
    ceiling: Any
    """These three have one number for each question."""
    probabilities: Any
    are_right: Any
    """These two have one for each answer, or for each field."""


def fit_ranker(questions: Sequence[Question]) -> Features:
    """Learns which of two candidates of one question scores higher. Each question counts once.

    It returns no weights if no question has a better and a worse candidate.
    """
    differences, counts = [], []
    for question in questions:
        answered = [i for i, one in enumerate(question.candidates) if one["answer"]]
        values, scores = _matrix(question.features)[answered], np.array(question.scores)[answered]
        better, worse = np.nonzero(scores[:, None] > scores[None, :])
        if len(better):
            differences.append(values[better] - values[worse])
            counts.append((scores[better] - scores[worse]) / len(better))
    if not differences:
        return {}
    pairs, weights = np.vstack(differences), np.concatenate(counts)
    scales = _floored(np.sqrt(np.average(pairs**2, axis=0, weights=weights)))
    # Each pair goes in both ways round, which gives the regression its two classes.
    model = LogisticRegression(C=_RANKER_C, fit_intercept=False).fit(
        np.vstack([pairs, -pairs]) / scales,
        np.repeat([1, 0], len(pairs)),
        sample_weight=np.tile(weights, 2) / 2,
    )
    learnt = _SHARPNESS * model.coef_[0] / scales
    return dict(zip(questions[0].features[0], learnt.tolist(), strict=True))


def calibrate_in_folds(
    features: Mapping[int, Features], are_right: Any, folds: Any
) -> tuple[Features, float, Any]:
    """Returns the calibration's weights and bias, and each row's held-out probability.

    `features` are by row, and a row without any has the probability 0.
    """

    def fitted(without: int | None) -> tuple[Features, float]:
        seen = [index for index in features if folds[index] != without]
        if not seen:
            return {}, 0.0
        return fit_calibration([features[index] for index in seen], are_right[seen].tolist())

    held_out = {fold: fitted(fold) for fold in set(folds)}
    probabilities = np.zeros(len(are_right))
    for index, described in features.items():
        probabilities[index] = probability(*held_out[folds[index]], described)
    return *fitted(None), probabilities


def fit_calibration(votes: Sequence[Features], are_right: Sequence[bool]) -> tuple[Features, float]:
    """Learns the log odds that a vote's winner is right, as weights and a bias."""
    values = _matrix(votes)
    middle, scales = values.mean(axis=0), _floored(values.std(axis=0))
    scales /= [_VOTE_FEATURE_SCALE if name in OF_THE_VOTE else 1 for name in votes[0]]
    scaled, labels = (values - middle) / scales, np.array(are_right)
    model = _regress(scaled, labels, min(_CALIBRATION_CS, key=partial(_loss, scaled, labels)))
    weights = model.coef_[0] / scales
    bias = np.ravel(model.intercept_)[0] - weights @ middle
    return dict(zip(votes[0], weights.tolist(), strict=True)), float(bias)


def _regress(values: NDArray[np.float64], labels: NDArray[np.bool_], c: float) -> Any:
    # Adds one right and one wrong answer with average features, so that both classes are present.
    usual = np.zeros((2, values.shape[1]))
    model = LogisticRegression(C=c, solver="newton-cholesky")
    return model.fit(np.vstack([values, usual]), [*labels, True, False])


def _loss(values: NDArray[np.float64], labels: NDArray[np.bool_], c: float) -> float:
    """Returns the cross-validated log loss under one strength of regularisation."""
    folds, odds = np.arange(len(labels)) % _FOLDS, np.zeros(len(labels))
    for held in (folds == fold for fold in set(folds)):
        odds[held] = _regress(values[~held], labels[~held], c).decision_function(values[held])
    return float(np.logaddexp(0, np.where(labels, -odds, odds)).sum())


def _matrix(features: Sequence[Features]) -> NDArray[np.float64]:
    return np.array([list(one.values()) for one in features], dtype=float)


def _floored(scales: NDArray[np.float64]) -> NDArray[np.float64]:
    """Raises scales to at least 0.1, so that a near-constant feature gets no huge weight."""
    return np.maximum(scales, 0.1)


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
