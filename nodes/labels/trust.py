"""Learns from labelled examples how far to trust each source of evidence."""

from collections.abc import Sequence

import numpy as np

from ..formats.labels import Scores, normalised

_PRIOR_SPREAD = 0.5


def fit_trust(sources: Scores, indices: Sequence[int], usual: Sequence[float]) -> Scores:
    """Returns the weights under which the sources' sum best predicts the right labels.

    `sources` has log odds by example, source and label. A Gaussian prior keeps the weights near
    the `usual` ones while the examples are few, and none is negative.
    """
    from scipy.optimize import minimize

    rows, prior = np.arange(len(indices)), np.array(usual)

    def loss(weights: Scores) -> tuple[float, Scores]:
        log_probs, away = normalised(weights @ sources), (weights - prior) / _PRIOR_SPREAD
        errors = np.exp(log_probs)
        errors[rows, indices] -= 1
        slope = np.einsum("esl,el->s", sources, errors) + away / _PRIOR_SPREAD
        return away @ away / 2 - log_probs[rows, indices].sum(), slope

    return minimize(loss, prior, jac=True, bounds=[(0, None)] * len(prior)).x
