"""Finds the sentences of the passages that an answer rests on."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import regex

from ...runtime.state import Citation, Field
from .spelling import UNSPACED, WORD

# A full stop after a digit or a short, capitalised word may end an ordinal or a title.
_SENTENCE = regex.compile(
    r"\S.*?(?:(?:(?:\p{L}{4}|\b\p{Ll}{2,3}|\d{4}|[\p{Pe}\p{Pf}\"%])\.|[!?؟।])[\p{Pe}\p{Pf}\"]*(?=\s+\P{Ll})"
    r"|[。！？]|(?=\s*\n\s*\n|\s*\n\s*[-*\p{Lu}\d]|\s*\Z))",  # noqa: RUF001
    regex.DOTALL,
)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_STEM = 5
# The share of a sentence's words, weighed by their rarity, that its source must have.
_LEAST_SHARED = 0.25
_WEIGHT_OF_THE_QUESTION = 0.3


def cite_words(reply: str, question: str, passages: Mapping[int, str]) -> list[Citation]:
    """Cites for each sentence of a reply the one that shares the most rare words with it.

    The question's words count too, but less, so that a bare yes has a citation.
    """
    sentences = [(one, _terms(one["quote"])) for one in _sentences(passages)]
    counts = Counter(term for _, terms in sentences for term in terms)
    asked, found = _terms(question), list[Citation]()

    def weight(terms: set[str]) -> float:
        return math.fsum(
            (_WEIGHT_OF_THE_QUESTION if term in asked else 1.0) / max(1, counts[term]) ** 0.5
            for term in terms
        )

    for said in map(_terms, _SENTENCE.findall(reply) if sentences else ()):
        best, terms = max(sentences, key=lambda pair: weight(pair[1] & (said | asked)))
        wanted = said if weight(said & terms) else asked
        if best not in found and weight(wanted & terms) >= _LEAST_SHARED * weight(wanted) > 0:
            found.append(best)
    return found


def cite_fields(fields: Sequence[Field], passages: Mapping[int, str]) -> list[Citation]:
    """Cites the source of each field that was quoted from a passage."""
    found = list[Citation]()
    for source in filter(None, (field["source"] for field in fields)):
        holding = [Citation(passage=i, quote=source) for i in passages if source in passages[i]]
        found += [one for one in holding[:1] if one not in found]
    return found


def _sentences(passages: Mapping[int, str]) -> Iterator[Citation]:
    for index, text in passages.items():
        yield from (Citation(passage=index, quote=one) for one in _SENTENCE.findall(text))


def _terms(text: str) -> set[str]:
    """Returns the beginnings of a text's words, which its endings do not change."""
    words = WORD.findall(text.casefold())
    pairs = (a + b for a, b in pairwise(words) if _UNSPACED.match(a))
    return {word[:_STEM] if word.isalpha() else word for word in words}.union(pairs)
