"""Finds where a base model's answer ends, from the tokens that could begin its next line.

Such a model seldom writes an end token. It goes on to the other options of a quiz, to a question
of its own, or to an explanation, and any of those would be taken for its answer.
"""

from collections.abc import Sequence
from typing import Any

from ...llm_backends import Token
from ..runtime.run import Run
from ..text.extraction import has_substance
from .transcript import spelt

# Inside unfinished work the chance is under 0.005, and after an answer over 0.05.
_MIN_END_CHANCE = 0.03
_MAX_RANK = 5


def ranks_to_watch(run: Run[Any]) -> range:
    """Returns the ranks that `next_turn` needs at each step; none if the run does not use it."""
    is_careful = run.task.get("answer_format") == "short" and run.settings.extraction == "careful"
    return likeliest_ranks(run) if is_careful and run.task["stop"] else range(0)


def likeliest_ranks(run: Run[Any]) -> range:
    return range(1, min(_MAX_RANK, run.tokenizer.vocab_size) + 1)


def next_turn(run: Run[Any], text: str, likeliest: Sequence[Token]) -> list[Token]:
    """Returns the tokens that open the user's next turn, if that could well follow `text`."""
    if not (likeliest and text.endswith("\n") and has_substance(text)):
        return []
    ids = spelt(run.tokenizer, run.task["stop"][0].lstrip())
    ends = {ids[0], *run.tokenizer.end_ids}
    chance = sum(token.prob for token in likeliest if token.id in ends)
    return [Token(id, 1.0, 1.0) for id in ids] if chance >= _MIN_END_CHANCE else []
