"""Scores a given continuation, by teacher forcing."""

from collections.abc import Sequence
from typing import Any

from ...llm_backends import Token
from ...llm_backends.scoring import TOP_COUNTS
from ..runtime.run import Run
from .generate import peek


async def token_probs(run: Run[Any], context: Sequence[int], ids: Sequence[int]) -> list[float]:
    """Returns the probability of each of `ids`, or 0 where the backend cannot tell."""
    return [token.prob for token in await run.score(context, ids)]


async def top_tokens(
    run: Run[Any], context: Sequence[int], ids: Sequence[int]
) -> list[tuple[Token, ...]]:
    """Returns the likeliest tokens at each of `ids` and after the last, within the window."""
    ranks = range(1, min(TOP_COUNTS[0], run.tokenizer.vocab_size) + 1)
    if (room := run.tokenizer.context_window - len(context)) <= 0:
        return []
    steps = [token.alternatives for token in await run.score(context, ids[:room], ranks)]
    if len(ids) < room:
        steps.append(await peek(run.unrecorded, [*context, *ids], ranks))
    return steps
