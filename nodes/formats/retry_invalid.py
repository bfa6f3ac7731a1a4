"""Finds the likeliest valid text, once the one that the model wrote has failed its schema."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from itertools import accumulate
from typing import Any

from ...llm_backends import Token
from ..decoding.forks import Fork, forks_of
from ..decoding.transcript import Transcript
from ..runtime.run import Run
from .schema.faults import Fault

WAVES = (1, 2, 4, 8, 16)
"""How many forks are decoded together, in turn. The first is usually enough."""

_Ranked = tuple[tuple[bool, float], Fork]


async def likeliest_valid(
    run: Run[Any],
    first: Transcript,
    complete: Callable[[Sequence[Token]], Coroutine[Any, Any, Transcript]],
    fault_in: Callable[[Transcript], Awaitable[Fault | None]],
    is_worth: Callable[[Transcript, Fork], bool] = lambda text, fork: True,
) -> tuple[Transcript, int]:
    """Returns `first`, or if that has a fault a valid fork of it, and all the tokens decoded.

    Forks inside a faulty value come before the others, and only those that `is_worth` accepts are
    decoded. `first` stays if no fork is valid.
    """

    def ranked(text: Transcript, fault: Fault, known: int) -> list[_Ranked]:
        return [pair for pair in _ranked(text, fault, known) if is_worth(text, pair[1])]

    if not (fault := await fault_in(first)):
        return first, len(first.tokens)
    waiting, spent = ranked(first, fault, 0), len(first.tokens)
    for size in WAVES:
        waiting.sort(key=lambda pair: pair[0], reverse=True)
        forks, waiting = [fork for _, fork in waiting[:size]], waiting[size:]
        texts = await run.gather([complete(fork.tokens) for fork in forks])
        spent += sum(len(t.tokens) - fork.place for fork, t in zip(forks, texts, strict=True))
        for fork, text in zip(forks, texts, strict=True):
            if text.finish_reason == "length":
                continue
            if not (fault := await fault_in(text)):
                return text, spent
            waiting += ranked(text, fault, fork.place + 1)
    return first, spent


def _ranked(text: Transcript, fault: Fault, known: int) -> list[_Ranked]:
    """Gives a sort key to each fork that could mend the fault, but for those before `known`."""
    ends = list(accumulate(map(len, text.pieces), initial=0))
    last = len(text.pieces)
    # A number is ended by the token after it, so that one may be the place.
    return [
        ((ends[min(fork.place + 1, last)] > fault.start, fork.chance), fork)
        for fork in forks_of(text)
        if known <= fork.place and ends[min(fork.place, last)] <= fault.end
    ]
