"""Arranges GCoT's paths as a tree, in which shared tokens stand once."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..nodes.voting.candidate import Record
from ..nodes.voting.tally import group_by


@dataclass(frozen=True)
class Branch:
    """The tokens from `start` to `end`, which all of `paths` have. A leaf has one path."""

    paths: list[int]
    start: int
    end: int
    children: list["Branch"]


def grow(paths: Sequence[Record]) -> Branch:
    """Returns the root of the paths' tree."""
    # The text is compared too, since a token with part of a character is shown by what follows it.
    # The index is a last step that no other path has.
    steps = [[*zip(p["token_ids"], p["tokens"], strict=True), i] for i, p in enumerate(paths)]

    def branch(members: list[int], start: int) -> Branch:
        if len(members) == 1:
            return Branch(members, start, len(steps[members[0]]) - 1, [])
        end = start
        while len(groups := group_by({member: steps[member][end] for member in members})) == 1:
            end += 1
        return Branch(members, start, end, [branch(group, end) for group in groups])

    return branch(list(range(len(paths))), 0)
