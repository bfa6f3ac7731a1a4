"""Tells an answer that is looked up in its question's passage from one that is worked out."""

import re
from functools import lru_cache

from . import english
from .words import asking_part, has_a_result, words_in

_YES_OR_NO = re.compile(rf"\W*(?:{english.AFFIRMATIVE}|{english.NEGATIVE})\b", re.IGNORECASE)
_FUNCTION_WORDS = english.FILLER | english.STOP_WORDS | english.SHORT_WORDS | {"a"}


def is_quoted(question: str, answer: str) -> bool:
    """Tells whether the passage has all the words that an answer adds to the question."""
    asked, passage = _words_of(question)
    added = set(words_in(answer)) - asked - _FUNCTION_WORDS
    return bool(added) and added <= passage and not is_worked_out(question, answer)


def is_worked_out(question: str, answer: str) -> bool:
    """Tells whether an answer is a new number, or a yes or no, which no passage need contain."""
    return bool(_YES_OR_NO.match(answer)) or has_a_result(question, answer)


@lru_cache(maxsize=64)
def _words_of(question: str) -> tuple[frozenset[str], frozenset[str]]:
    asking = asking_part(question)
    return frozenset(words_in(asking)), frozenset(words_in(question.strip().removesuffix(asking)))
