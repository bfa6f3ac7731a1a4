"""Finds forks: the tokens that the model could have written in place of those that it did."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any

from ...llm_backends import Token
from ..runtime.run import Run
from .generate import new_transcript, peek, write
from .transcript import Transcript

MIN_CHOICE = 0.1
"""A token is a real choice if its runner-up is this likely. It is `min_choice`'s default."""
WIDE_RANKS = range(1, 9)
"""The ranks that a text under a grammar reports at each step."""
MIN_FORK_CHANCE = 0.03
"""A less likely fork can hardly change a vote, so it needs another reason to be decoded."""


@dataclass(frozen=True)
class Fork:
    """A text that keeps the first `place` tokens of `source`, and then has `token`."""

    source: Sequence[Token]
    place: int
    rank: int
    token: Token
    chance: float = 1.0
    """The joint probability of its tokens, where `forks_of` has found it."""

    @property
    def tokens(self) -> list[Token]:
        return [*self.source[: self.place], self.token]


async def forks_at(
    run: Run[Any],
    context: Sequence[int],
    source: Sequence[Token],
    places: Sequence[int],
    ranks: Sequence[int],
) -> list[Fork]:
    """Returns a fork for each of `ranks` at each of `places` in `source`, which follows `context`.

    A place may be the end of `source`. The model is asked only where a token carries no
    alternatives; any that it does carry must be those of `ranks`.
    """
    found = {place: token.alternatives for place, token in enumerate(source) if token.alternatives}
    ids, unknown = [token.id for token in source], [p for p in places if p not in found]
    asked = await run.gather([peek(run, [*context, *ids[:place]], ranks) for place in unknown])
    found.update(zip(unknown, asked, strict=True))
    return [
        Fork(source, place, rank, token)
        for place in places
        for rank, token in zip(ranks, found[place], strict=True)
    ]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Counts the tokens with which both texts begin."""
    return sum(takewhile(bool, map(operator.eq, first, second)))


def forks_of(text: Transcript, places: range | None = None) -> list[Fork]:
    """Returns a fork for each other token that `text`'s own tokens report, from rank 1 down.

    With `places`, it looks only there, and a `chance` is counted from the first of them.
    """
    source = text.received
    places = range(len(source)) if places is None else places
    before = accumulate((source[place].prob for place in places), operator.mul, initial=1.0)
    return [
        Fork(source, place, rank, other, chance * other.prob)
        for place, chance in zip(places, before, strict=False)
        for rank, other in enumerate(source[place].alternatives, start=1)
        if other.prob and other.id != source[place].id
    ]


async def up_to_a_choice(run: Run[Any], least: float) -> list[Token]:
    """Returns the greedy tokens before the first whose runner-up has probability `least`.

    If the thought or the budget ends first, it stops before the token with the likeliest runner-up.
    """

    def runner_up(token: Token) -> float:
        return round(token.prob - token.gap, 6)

    stop = [run.chat.close_thinking] if run.task["thinking"] else []
    text = new_transcript(run, [], run.settings.token_limit, stop=stop)
    quiet = run.quiet  # each path streams these tokens as its own
    await write(quiet, text, {"part": "trunk"}, pause=lambda: runner_up(text.tokens[-1]) >= least)
    return text.tokens[: text.tokens.index(max(text.tokens, key=runner_up))] if text.tokens else []
