"""Questions that the model answers with its logits, so that no reply can fail to parse."""

import string
from collections.abc import Sequence
from typing import Any

from ..runtime.run import Run
from .generate import peek

LETTERS = string.ascii_uppercase

# A label outside the likeliest tokens counts as probability 0.
_MAX_RANKS = 50


async def label_probs(run: Run[Any], context: Sequence[int], labels: Sequence[str]) -> list[float]:
    """Returns the probability that each label comes next, with any spacing."""
    ranks = range(1, min(_MAX_RANKS, run.tokenizer.vocab_size) + 1)
    probs = dict.fromkeys(labels, 0.0)
    for token in await peek(run, context, ranks):
        text = run.tokenizer.decode([token.id]).strip()
        if text in probs:
            probs[text] += token.prob
    return list(probs.values())
