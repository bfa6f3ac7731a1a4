"""Describes a finished vote by the numbers from which its probability is worked out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .features import Candidate, Features, candidate_features

_SUREST = 0.99
OF_THE_VOTE = ("confidence", "backers")
"""The other features of a vote are those of its leader."""


@dataclass(frozen=True)
class Vote:
    """A finished vote among GCoT's paths or RecRoll's rounds."""

    question: str
    candidates: Sequence[Candidate]
    backers: Sequence[int]
    """The indices of the candidates that give the winning answer."""
    leader: int
    """The index of the one whose answer is returned."""
    confidence: float


def vote_features(vote: Vote) -> Features:
    """Describes how clear the vote was, and how good its winners look by themselves."""
    features = candidate_features(vote.question, vote.candidates)
    confidence = min(max(vote.confidence, 1 - _SUREST), _SUREST)
    return {
        "confidence": math.log(confidence / (1 - confidence)),
        "backers": math.log(len(vote.backers)),
        **features[vote.leader],
    }


def probability(calibration: Features, bias: float, features: Features) -> float:
    """Applies a logistic regression, in a form that cannot overflow."""
    return (1 + math.tanh((bias + weighted_sum(calibration, features)) / 2)) / 2


def weighted_sum(weights: Features, features: Features) -> float:
    return math.fsum(weights.get(name, 0.0) * size for name, size in features.items())
