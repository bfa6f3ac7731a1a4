"""Finds the likeliest valid text, once the one that the model wrote has failed its schema."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from ...llm_backends import Token
from ..decoding.fork_search import fork_search
from ..decoding.forks import Fork, forks_of
from ..decoding.transcript import Transcript
from ..runtime.run import Run
from .schema.faults import Fault

WAVES = (1, 2, 4, 8, 16)
"""How many forks are decoded together, in turn. The first is usually enough."""


class _Try(NamedTuple):
    text: Transcript
    fault: Fault | None
    place: int
    """Where it forked, or -1 for the first text."""


async def likeliest_valid(
    run: Run[Any],
    first: Transcript,
    complete: Callable[[Sequence[Token]], Coroutine[Any, Any, Transcript]],
    fault_in: Callable[[Transcript], Awaitable[Fault | None]],
    is_worth: Callable[[Transcript, Fork], bool],
) -> tuple[Transcript, int]:
    """Returns `first`, or if that has a fault a valid fork of it, and all the tokens decoded.

    Forks inside a faulty value come before the others, and only those that `is_worth` accepts are
    decoded. `first` stays if no fork is valid.
    """

    async def forks_up_to_the_fault(tried: _Try) -> list[tuple[bool, Fork]]:
        """Pairs each fork with whether it is inside the faulty value."""
        text, fault, after = tried
        # A number is ended by the token after it, so a fork just past the fault may mend it.
        return [
            (text.offset_of(fork.place + 1) > fault.start, fork)
            for fork in forks_of(text)
            if fault and after < fork.place and text.offset_of(fork.place) <= fault.end
            if is_worth(text, fork)
        ]

    async def completed(start: tuple[bool, Fork]) -> _Try:
        text = await complete(start[1].tokens)
        return _Try(text, await fault_in(text), start[1].place)

    if not (fault := await fault_in(first)):
        return first, len(first.tokens)
    valid, tried = await fork_search(
        run,
        await forks_up_to_the_fault(_Try(first, fault, -1)),
        complete=completed,
        passes=lambda one: one.text.finish_reason == "stop" and not one.fault,
        budget=WAVES,
        rank=lambda start: (start[0], start[1].chance),
        expand=forks_up_to_the_fault,
    )
    spent = len(first.tokens) + sum(len(one.text.tokens) - one.place for one in tried)
    return valid[0].text if valid else first, spent
