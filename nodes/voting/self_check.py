"""Asks the model whether its own answer is right."""

from collections.abc import Sequence
from typing import Any

from ..decoding import thinking
from ..decoding.score import label_probs
from ..formats import answer_room
from ..runtime.run import Run
from ..text import english


async def probability_right(run: Run[Any], reasoning_ids: Sequence[int], answer: str) -> float:
    """Returns the model's probability that `answer` is right: P(yes) / (P(yes) + P(no)).

    It is asked in the same turn as the reasoning, so that the cache is reused.
    """
    if not answer:
        return 0.0
    encode = run.tokenizer.encode
    context = [
        *run.task["token_ids"],
        *reasoning_ids,
        *thinking.closing(run, reasoning_ids),
        *encode(run.settings.answer_template),
        *encode(f" {answer}")[: run.settings.max_answer_tokens],
        *encode(english.SELF_CHECK),
    ]
    probs = await label_probs(run, context, english.YES + english.NO)
    return sum(probs[: len(english.YES)]) / sum(probs) if any(probs) else 0.5


def check_room(run: Run[Any]) -> int:
    """Counts the tokens that `probability_right` needs after the reasoning."""
    return answer_room(run) + len(run.tokenizer.encode(english.SELF_CHECK)) + 1
