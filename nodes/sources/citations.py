"""Finds the sentences of the passages that an answer rests on."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, pairwise
from typing import Any

import regex

from ..runtime.run import Run
from ..runtime.state import Citation, Field, Update
from ..text.words import UNSPACED, WORD
from .index import Sources
from .passages import doubt_of

# A full stop after a digit or a short, capitalised word may end an ordinal or a title. One
# before a number or a word in lower case ends an abbreviation, as in Unicode's rules for sentences.
_SENTENCE = regex.compile(
    r"\S.*?(?<=\S)(?:(?<=(?:(?:\p{L}{4}|\b\p{Ll}{2,3}|\d{4}|[\p{Pe}\p{Pf}\"%])\.|[!?؟।])"
    r"[\p{Pe}\p{Pf}\"]?)(?=\s++\P{Ll})"
    r"(?!(?<=\.)[^\S\n]++(?:\p{Lu}{3} )?[^\p{L}\d\n]{0,2}[\p{SB=Numeric}\p{SB=Lower}])"
    r"|(?<=[\u3002\uff01\uff1f])"
    r"|(?=[^\S\n]*+\n\s*+(?:(?<=\n\n)|[-*\p{Lu}\d])|\s*+\Z))",
    regex.DOTALL,
)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
_STEM = 5
# The share of a sentence's words, weighed by their rarity, that its source must have.
_LEAST_SHARED = 0.25
_WEIGHT_OF_THE_QUESTION, _MOSTLY, _A_WORD = 0.3, 0.6, 1.0
_SLIGHT_DOUBT, _GRAVE_DOUBT = 1.2, 5.0


async def cited(run: Run[Any], output: Mapping[str, Any], *, is_kept: bool) -> Update:
    """Returns the output keys that cite the passages, or else abstain.

    Without support, the answer to a question is withheld, unless it `is_kept`, as an object is.
    """
    task = run.task
    passages, support = dict(enumerate(task.get("passages", []))), task.get("support", 1.0)
    fields = output["fields"].values()
    is_looked_up = any(isinstance(f["value"], str) or f["source"] for f in fields)
    if is_looked_up or output["tool_calls"]:
        citations = cite_fields(fields, passages)
    else:
        citations = cite_words(output["answer"], task["question"], passages)
        if task.get("support", 0.0) >= 0.5 and output["answer"]:
            citations = await _checked(run, output["answer"], citations)
    if output["tool_calls"] or (citations and support >= 0.5):
        return {"citations": citations, "confidence": output["confidence"] * support}
    is_kept = is_kept or ("support" not in task and any(map(str.strip, passages.values())))
    withheld = {} if is_kept else {"answer": "", "unsupported": []}
    return {"abstained": True, "confidence": 0.0, **withheld}


async def _checked(run: Run[Any], reply: str, citations: list[Citation]) -> list[Citation]:
    """Asks the model where shared words mislead: in a paraphrase, and in a swapped subject."""
    if not citations:
        read = [
            Citation(passage=i, quote=q)
            for i, q in enumerate(run.task.get("passages", []))
            if q.strip()
        ]
        doubts = await run.gather([doubt_of(run, reply, one["quote"]) for one in read])
        best = min((one for one in doubts if one is not None), default=math.inf)
        return [read[doubts.index(best)]] if best < _SLIGHT_DOUBT else []
    source = " ".join(one["quote"] for one in citations)
    is_suspect = _swaps_words(reply, run.task["question"], source)
    doubt = await doubt_of(run, reply, source) if is_suspect else None
    return [] if doubt and doubt > _GRAVE_DOUBT else citations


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
        if weight(wanted & terms) >= _LEAST_SHARED * weight(wanted) > 0:
            found.append(best)
        # A sentence of a summary may draw on several, and be little like any one.
        found += [
            one for one, own in sentences if weight(said & own) >= _MOSTLY * weight(own) > _A_WORD
        ]
    return [one for index, one in enumerate(found) if one not in found[:index]]


def _swaps_words(reply: str, question: str, source: str) -> bool:
    """Tells whether a reply copies its source, but puts the question's words in place of some.

    They may be synonyms. They may also be another subject, as "Logs" for "Backups".
    """
    said, own = _terms(reply), _terms(source)
    return bool(said & _terms(question) - own) and len(own) / 2 <= len(said & own) < len(own)


def cite_fields(fields: Iterable[Field], passages: Mapping[int, str]) -> list[Citation]:
    """Cites the source of each field that was quoted from a passage."""
    found, each = list[Citation](), {index: Sources((text,)) for index, text in passages.items()}
    for value in (field["value"] for field in fields if field["source"]):
        quotes = (Citation(passage=i, quote=q) for i in each if (q := each[i].quote(value)))
        found += [one for one in islice(quotes, 1) if one not in found]
    return found


def _sentences(passages: Mapping[int, str]) -> Iterator[Citation]:
    for index, text in passages.items():
        yield from (Citation(passage=index, quote=one) for one in _SENTENCE.findall(text))


def _terms(text: str) -> set[str]:
    """Returns the beginnings of a text's words, which its endings do not change."""
    words = WORD.findall(text.casefold())
    pairs = (a + b for a, b in pairwise(words) if _UNSPACED.match(a))
    return {word[:_STEM] if word.isalpha() else word for word in words}.union(pairs)
