"""A finished vote, and its winner's share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .candidate import Candidate

Basis = Literal["share", "share_of_best", "weight", "own"]
"""What the share is: the answer's share of all weight; its share among the candidates
that the verifier scored as high; its weight, where weights are probabilities; or the probability
that the winning round was written with."""


@dataclass(frozen=True)
class Vote:
    """A finished vote among paths or rounds."""

    question: str
    candidates: Sequence[Candidate]
    backers: Sequence[int]
    """The indices of the candidates that give the winning answer. Empty if there is no answer."""
    leader: int
    """The index of the one whose text is returned."""
    share: float
    basis: Basis = "share"


def backers_of(candidates: Sequence[Candidate], leader: int) -> list[int]:
    key = candidates[leader].key
    return [index for index, one in enumerate(candidates) if key is not None and one.key == key]


def decide(question: str, candidates: Sequence[Candidate], leader: int, basis: Basis) -> Vote:
    """Closes a vote in favour of `leader`, and measures its share."""
    winner, backers = candidates[leader], backers_of(candidates, leader)
    if basis == "share_of_best":  # a rejected answer is no evidence against one that passed
        counted = [one for one in candidates if (one.score or 0.0) == winner.score]
    else:
        counted = candidates
    backing = sum(one.weight for one in counted if one.key == winner.key)
    total = sum(one.weight for one in counted)
    score = 1.0 if winner.score is None else winner.score
    if not backers:
        share = 0.0
    elif basis == "weight":  # which includes the score already
        share = backing
    elif basis == "own":
        share = (winner.record["vote_confidence"] or 0.0) * score
    else:
        share = (backing / total if total else float(basis == "share_of_best")) * score
    return Vote(question, candidates, backers, leader, min(1.0, share), basis)
