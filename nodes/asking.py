"""Questions that the model answers with its logits, so that no reply can fail to parse."""

import string
from collections.abc import Sequence
from typing import Any

from . import thinking
from .answers.extraction import answer_room
from .run import Run
from .state import Task
from .writing import peek

LETTERS = string.ascii_uppercase

# A label outside the likeliest tokens counts as probability 0.
_RANKS_READ = 50
_CHECK = "\n\nIs that answer correct? Yes or no:"


async def label_probs(run: Run[Any], context: Sequence[int], labels: Sequence[str]) -> list[float]:
    """The probability that each label comes next, with any spacing."""
    ranks = range(1, min(_RANKS_READ, run.tokenizer.vocab_size) + 1)
    probs = dict.fromkeys(labels, 0.0)
    for token in await peek(run, context, ranks):
        text = run.tokenizer.decode([token.id]).strip()
        if text in probs:
            probs[text] += token.prob
    return list(probs.values())


async def probability_right(
    run: Run[Any], task: Task, reasoning_ids: Sequence[int], answer: str
) -> float:
    """P(yes) / (P(yes) + P(no)), asked in the same turn so that the cache is reused."""
    if not answer:
        return 0.0
    encode = run.tokenizer.encode
    context = [
        *task["token_ids"],
        *reasoning_ids,
        *thinking.closing(run, task, reasoning_ids),
        *encode(run.settings.answer_template),
        *encode(f" {answer}")[: run.settings.max_answer_tokens],
        *encode(_CHECK),
    ]
    probs = await label_probs(run, context, ["Yes", "yes", "YES", "No", "no", "NO"])
    return sum(probs[:3]) / sum(probs) if any(probs) else 0.5


def check_room(run: Run[Any], task: Task) -> int:
    """The tokens that `probability_right` needs after the reasoning."""
    return answer_room(run, task) + len(run.tokenizer.encode(_CHECK)) + 1
