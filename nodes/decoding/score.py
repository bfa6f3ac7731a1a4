"""Reads the model's probabilities without having it write: of a given text, or of a few labels."""

import string
from collections.abc import Sequence
from typing import Any

from ...llm_backends import Token
from ...llm_backends.scoring import TOP_COUNTS
from ..runtime.run import Run
from .generate import peek

LETTERS = string.ascii_uppercase

# A label outside the likeliest tokens counts as probability 0.
_MAX_RANKS = 50
MIN_PROB = 1e-12
"""Stands for a probability of 0, where its logarithm is needed."""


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


async def label_probs(run: Run[Any], context: Sequence[int], labels: Sequence[str]) -> list[float]:
    """Returns the probability that each label comes next, with any spacing."""
    ranks = range(1, min(_MAX_RANKS, run.tokenizer.vocab_size) + 1)
    probs = dict.fromkeys(labels, 0.0)
    for token in await peek(run, context, ranks):
        text = run.tokenizer.decode([token.id]).strip()
        if text in probs:
            probs[text] += token.prob
    return list(probs.values())
