"""Samples from a short list of probabilities, for the backends that have no logits."""

import random
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ..protocol import Request, Token


def draw(probs: Sequence[float], request: Request, rng: random.Random) -> int:
    """Samples an index by the request's options. `probs` are in descending order."""
    if not request.temperature:
        return 0
    weights = [(prob / probs[0]) ** (1 / request.temperature) for prob in probs]
    sums = list(accumulate(weights[: request.top_k]))
    sums = sums[: bisect_left(sums, request.top_p * sums[-1]) + 1]
    return rng.choices(range(len(sums)), cum_weights=sums)[0]


def token_at(
    ids: Sequence[int], probs: Sequence[float], index: int, ranks: Sequence[int], allowed: float
) -> Token:
    """Returns one of a step's tokens, which are in falling order, with its alternatives at `ranks`.

    A rank past the end of `probs` gets the last of `ids`, at probability 0.
    """
    gap = probs[0] - sum(probs[1:2])

    def at(index: int, alternatives: tuple[Token, ...] = ()) -> Token:
        id, prob = (ids[index], probs[index]) if index < len(probs) else (ids[-1], 0.0)
        return Token(id, prob, gap, alternatives, allowed)

    return at(index, tuple(at(rank - 1) for rank in ranks))
