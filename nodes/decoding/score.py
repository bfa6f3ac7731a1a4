"""Scores a given continuation, by teacher forcing."""

from collections.abc import Sequence
from typing import Any

from ...llm_backends import Request, Token
from ..runtime.run import Run
from .generate import peek

_RANKS_READ = 20  # vLLM's default limit


async def read_along(
    run: Run[Any], context: Sequence[int], ids: Sequence[int]
) -> list[tuple[float | None, tuple[Token, ...]]]:
    """Returns the step at each of `ids`, and one more: its probability, and the likeliest tokens.

    The local engine reads them in one request. Any other backend is asked for each step, and the
    probability is then None for a token that is not among the likeliest.
    """
    ranks, steps = range(1, min(_RANKS_READ, run.tokenizer.vocab_size) + 1), list[Token]()
    if getattr(run.backend, "_reads_along", False):
        # An end token among them ends a request, and the last step needs room in the window.
        wanted = min(len(ids) + 1, run.tokenizer.context_window - len(context))
        while (done := len(steps)) < wanted:
            read, rest = [*context, *ids[:done]], ids[done:]
            request = Request(read, max_new_tokens=wanted - done, ranks=ranks, _along=rest)
            await run.decode(request, lambda token: steps.append(token) is None)
        return [(step.prob, step.alternatives) for step in steps]
    beginnings = ([*context, *ids[:count]] for count in range(len(ids) + 1))
    found = await run.gather([peek(run.unrecorded, one, ranks) for one in beginnings])
    return [
        (next((token.prob for token in likeliest if token.id == id), None), likeliest)
        for id, likeliest in zip([*ids, None], found, strict=True)
    ]


async def probs_of(run: Run[Any], context: Sequence[int], ids: Sequence[int]) -> list[float]:
    """Returns the probability of each of `ids` in turn. A server gives 0 for an unlikely one."""
    steps = await read_along(run, context, ids)

    async def prob_at(place: int) -> float:
        if (prob := steps[place][0]) is not None or not hasattr(run.backend, "check_grammar"):
            return prob or 0.0
        lark = f"start: <[{ids[place]}]>"
        return (await peek(run.unrecorded, [*context, *ids[:place]], [1], lark))[0].allowed

    return await run.gather([prob_at(place) for place in range(len(ids))])
