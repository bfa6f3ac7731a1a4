"""Relates a text's values to its tokens, and puts other values in their place."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from ...llm_backends import Token, Tokenizer
from ..decoding.forks import shared_length
from ..decoding.transcript import spelt
from ..formats.leaves import Leaf
from ..formats.schema.faults import as_json
from ..runtime.state import Field


class Placed:
    """A text as the pieces that its tokens add."""

    def __init__(self, pieces: Sequence[str]) -> None:
        self.text, self.offsets = "".join(pieces), [0, *accumulate(map(len, pieces))]

    def tokens_of(self, start: int, end: int) -> range:
        """Returns the tokens that spell a stretch of the text, with all bytes of a character."""
        first = bisect_left(self.offsets, self.offsets[bisect_right(self.offsets, start) - 1])
        return range(first, bisect_left(self.offsets, end))


def with_values(
    tokenizer: Tokenizer, tokens: Sequence[Token], placed: Placed, changed: Mapping[Leaf, Field]
) -> list[Token]:
    """Spells the changed values anew, and keeps all other tokens.

    The first token that differs has the value's confidence, and the old one as its alternative.
    """
    groups: list[tuple[range, list[Leaf]]] = []
    for leaf in changed:
        places = placed.tokens_of(leaf.start, leaf.end)
        if groups and places.start < groups[-1][0].stop:  # one token holds a part of both
            earlier, leaves = groups.pop()
            groups.append((range(earlier.start, places.stop), [*leaves, leaf]))
        else:
            groups.append((places, [leaf]))
    result = list(tokens)
    for places, leaves in reversed(groups):
        text, at = "", placed.offsets[places.start]
        for leaf in leaves:
            text, at = (
                text + placed.text[at : leaf.start] + as_json(changed[leaf]["value"]),
                leaf.end,
            )
        ids = spelt(tokenizer, text + placed.text[at : placed.offsets[places.stop]])
        old = tokens[places.start : places.stop]
        same = shared_length(ids[:-1], [token.id for token in old[:-1]])
        first = Token(ids[same], changed[leaves[0]]["confidence"], 0.0)
        first = replace(first, alternatives=(first, *(old[same].alternatives or [old[same]])))
        new = [*old[:same], first, *(Token(id, 1.0, 1.0) for id in ids[same + 1 :])]
        result[places.start : places.stop] = new
    return result
