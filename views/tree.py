"""Arranges GCoT's paths as a tree, in which shared tokens stand once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Paths = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class DrawnToken:
    text: str
    prob: float
    is_valley: bool
    is_backtrack: bool


@dataclass(frozen=True)
class Branch:
    tokens: list[DrawnToken]
    children: list["Branch"]
    path: int | None
    """The index of the path that ends here, if it has no children."""


def grow(paths: Paths) -> Branch:
    """Returns the root of the paths' tree."""
    valleys: list[set[int]] = [set() for _ in paths]
    backtracks: list[set[int]] = [set() for _ in paths]
    for index, path in enumerate(paths):
        if path["parent"] is not None:
            valleys[path["parent"]].add(path["valley"] - 1)
            backtracks[index].add(path["fork_position"] - 1)
    # The text is compared too, since a token with part of a character is shown by what follows it.
    steps = [list(zip(path["token_ids"], path["tokens"], strict=True)) for path in paths]

    def split(members: list[int], position: int) -> list[list[int]]:
        groups: dict[object, list[int]] = {}
        for member in members:
            has_ended = position == len(steps[member])
            groups.setdefault(member if has_ended else steps[member][position], []).append(member)
        return list(groups.values())

    def branch(members: list[int], position: int) -> Branch:
        first, tokens = paths[members[0]], []
        while position < len(first["tokens"]) and len(split(members, position)) == 1:
            marks = (any(position in found[m] for m in members) for found in (valleys, backtracks))
            tokens.append(DrawnToken(first["tokens"][position], first["probs"][position], *marks))
            position += 1
        if len(members) == 1:
            return Branch(tokens, [], members[0])
        return Branch(tokens, [branch(group, position) for group in split(members, position)], None)

    return branch(list(range(len(paths))), 0)
