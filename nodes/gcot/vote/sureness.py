"""Measures how sure the model was of a path's answer where it first wrote it.

Later mentions, such as the one after the answer template, are copies, and always look certain.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from ...decoding.valleys import geometric_mean
from ...text.echoes import asking_part, numbers_in
from ..state import AnsweredDraft

_TERM = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d]+")


def sureness(question: str, path: AnsweredDraft) -> float:
    """Returns the probability of the answer's numbers, or else of its words, at first mention.

    A result that has been worked out is near 1, and one that is guessed is far below.
    """
    terms = {term for term, _ in _terms(path["answer"])}
    terms = {term for term in terms if term[0].isdigit()} or terms
    terms = terms - {term for term, _ in _terms(asking_part(question))} or terms
    probs: dict[str, float] = {}
    for pieces, chances in (
        (path["tokens"], path["probs"]),
        (path["answer_tokens"], path["answer_probs"]),
    ):
        for term, span in _terms("".join(pieces)):
            if term in terms and term not in probs:
                probs[term] = _probability(span, pieces, chances)
    return geometric_mean(list(probs.values())) if probs else 1.0


def _terms(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    for found in _TERM.finditer(text):
        yield " ".join(sorted(numbers_in(found[0]))) or found[0].casefold(), found.span()


def _probability(span: tuple[int, int], pieces: Sequence[str], probs: Sequence[float]) -> float:
    extents = zip(pairwise([0, *accumulate(map(len, pieces))]), probs, strict=False)
    return math.prod(prob for (start, end), prob in extents if start < span[1] and end > span[0])
