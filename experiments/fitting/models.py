"""The selector's two logistic regressions. Their weights apply to unscaled features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from ...nodes.selection.features import Features
from .questions import Question

_RANKER_C, _CALIBRATION_C = 0.3, 0.3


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
    return dict(zip(questions[0].features[0], (model.coef_[0] / scales).tolist(), strict=True))


def fit_calibration(votes: Sequence[Features], are_right: Sequence[bool]) -> tuple[Features, float]:
    """Learns the log odds that a vote's winner is right, as weights and a bias."""
    values = _matrix(votes)
    middle, scales = values.mean(axis=0), _floored(values.std(axis=0))
    # One right and one wrong answer of the usual kind, so that nothing is ever certain.
    scaled = np.vstack([(values - middle) / scales, np.zeros((2, len(middle)))])
    model = LogisticRegression(C=_CALIBRATION_C).fit(scaled, [*are_right, True, False])
    weights = model.coef_[0] / scales
    bias = np.ravel(model.intercept_)[0] - weights @ middle
    return dict(zip(votes[0], weights.tolist(), strict=True)), float(bias)


def _matrix(features: Sequence[Features]) -> NDArray[np.float64]:
    return np.array([list(one.values()) for one in features], dtype=float)


def _floored(scales: NDArray[np.float64]) -> NDArray[np.float64]:
    """Keeps a feature that hardly varies from being blown up into a large weight."""
    return np.maximum(scales, 0.1)
