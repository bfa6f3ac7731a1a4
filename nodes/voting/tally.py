"""Counts a vote: candidates that agree pool their weight, and the strongest group wins."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from .candidate import Candidate

Groups = list[list[int]]
Same = Callable[[str, str], bool]

CLEAR_MAJORITY = 2 / 3


class Group(NamedTuple):
    """The candidates that give one answer, by their indices."""

    members: list[int]
    best_checked: list[int]
    """The members that the verifier scored highest; all of them without a verifier."""
    leader: int
    """The heaviest of those."""
    weight: float
    verdict: int
    """2 if the verifier passed the leader, 1 if it is partly right, and otherwise 0."""


def tally(candidates: Sequence[Candidate], among: Iterable[int] | None = None) -> list[Group]:
    """Ranks the answers by the verifier's verdict, and then by their weight.

    `among` has the indices of the candidates that may vote, by default all. Every tie goes to the
    one that comes first in it.
    """

    def counted(members: list[int]) -> Group:
        score = max(candidates[index].score or 0.0 for index in members)
        best = [index for index in members if (candidates[index].score or 0.0) == score]
        leader = max(best, key=lambda index: candidates[index].weight)
        votes = defaultdict[Hashable, float](float)
        for index in members:
            voter = index if candidates[index].voter is None else candidates[index].voter
            votes[voter] = max(votes[voter], candidates[index].weight)
        return Group(members, best, leader, sum(votes.values()), (score > 0) + (score == 1))

    among = range(len(candidates)) if among is None else among
    groups = group_by({i: key for i in among if (key := candidates[i].key) is not None})
    return sorted(map(counted, groups), key=lambda one: (one.verdict, one.weight), reverse=True)


def lead(winner: Group, groups: Sequence[Group]) -> float:
    """Returns the winner's share of the weight that it and its strongest rival have together.

    A share of all weight would count against it the many wrong answers that are each given once.
    """
    rival = max((group.weight for group in groups if group is not winner), default=0.0)
    return winner.weight and winner.weight / (winner.weight + rival)


def group_by(keys: Mapping[int, Hashable]) -> Groups:
    """Groups the indices that have equal keys, in the order of their first appearance."""
    groups = defaultdict[Hashable, list[int]](list)
    for index, key in keys.items():
        groups[key].append(index)
    return list(groups.values())


def keys_of(groups: Groups) -> dict[int, int]:
    """Returns for each index the number of its group, which serves as a candidate's key."""
    return {index: number for number, group in enumerate(groups) for index in group}


def agreeing(answer: str, answers: Mapping[int, str], same: Same) -> list[int]:
    """Returns the indices of the answers that equal `answer`. A blank answer equals none."""
    return [index for index, other in answers.items() if answer and other and same(answer, other)]


def grouped(answers: Mapping[int, str], same: Same) -> Groups:
    """Puts each answer that is not blank in the first group whose first answer equals it."""
    left, groups = {index: answer for index, answer in answers.items() if answer}, Groups()
    while left:
        groups.append(agreeing(next(iter(left.values())), left, same))
        left = {index: answer for index, answer in left.items() if index not in groups[-1]}
    return groups
