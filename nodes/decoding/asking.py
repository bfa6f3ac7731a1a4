"""Questions that the model answers with its logits, so that no reply can fail to parse."""

import string
from collections.abc import Sequence
from typing import Any

from ..runtime.run import Run
from .writing import peek, read_along

LETTERS = string.ascii_uppercase

# A label outside the likeliest tokens counts as probability 0.
_RANKS_READ = 50


async def probs_of(run: Run[Any], context: Sequence[int], ids: Sequence[int]) -> list[float]:
    """Returns the probability of each of `ids` in turn. A server gives 0 for an unlikely one."""
    steps = await read_along(run, context, ids)

    async def prob_at(place: int) -> float:
        if (prob := steps[place][0]) is not None or not hasattr(run.backend, "check_grammar"):
            return prob or 0.0
        lark = f"start: <[{ids[place]}]>"
        return (await peek(run.unrecorded, [*context, *ids[:place]], [1], lark))[0].allowed

    return await run.gather([prob_at(place) for place in range(len(ids))])


async def label_probs(run: Run[Any], context: Sequence[int], labels: Sequence[str]) -> list[float]:
    """Returns the probability that each label comes next, with any spacing."""
    ranks = range(1, min(_RANKS_READ, run.tokenizer.vocab_size) + 1)
    probs = dict.fromkeys(labels, 0.0)
    for token in await peek(run, context, ranks):
        text = run.tokenizer.decode([token.id]).strip()
        if text in probs:
            probs[text] += token.prob
    return list(probs.values())
