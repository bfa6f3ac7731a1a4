"""Cites the passages for an answer, and gathers the evidence that the citations back it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import regex

from ..runtime.run import Run
from ..runtime.state import Citation
from ..text import english
from ..text.words import SENTENCE, UNSPACED, WORD, stem
from ..voting.selector.features import Features
from .passages import check_answer

_VERDICT = re.compile(rf"\W*(?:{english.AFFIRMATIVE}|{english.NEGATIVE})\s*(?:[^\w\s]|\Z)", re.I)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
# The share of a sentence's words, weighed by their rarity, that its source must have.
_LEAST_SHARED = 0.25
_WEIGHT_OF_THE_QUESTION = 0.3
_MIN_LETTERS = 4  # of a word that names a subject, as "the" and "der" do not


async def cited(run: Run[Any], output: Mapping[str, Any]) -> tuple[list[Citation], Features]:
    """Returns an output's citations, and for a question's answer in words the evidence on them."""
    task, reply, fields = run.task, output["answer"], output["fields"].values()
    question, passages = task["question"], dict(enumerate(task.get("passages", [])))
    if output["tool_calls"] or any(isinstance(f["value"], str) or f["source"] for f in fields):
        is_there = output["tool_calls"] or task.get("support", 1.0) >= 0.5
        return cite_fields(fields) if is_there else [], {}
    citations = cite_words(reply, question, passages)
    if not ("support" in task and reply):
        return citations, {}
    # A reply that shares no words may be a paraphrase, or in another language.
    read = [_citation(index, text, 0) for index, text in passages.items() if text.strip()]
    if not (options := [citations] if citations else [[one] for one in read]):
        return [], {}
    sources = [" ".join(one["quote"] for one in option) for option in options]
    checks = await run.gather([check_answer(run, question, one, reply) for one in sources])
    best = max(range(len(options)), key=lambda index: checks[index].get("gain", 0.0))
    citations, asked, said = options[best], _stems(question), _stems(reply)
    around = _stems(" ".join(passages[one["passage"]] for one in citations))
    new = {word for word in said - asked if _letters({word}) or re.search(r"\d", word)}
    # A verdict or a label has nothing to quote.
    is_chosen = output["answer_format"] == "labels" or _VERDICT.match(reply)
    is_quoted = is_chosen or (new or said - asked or said) & _stems(sources[best])
    rivals = list(_disputing(reply, question, citations[0], passages))
    return citations + [one for one in rivals if one not in citations], {
        "is_cited": 1.0,
        **checks[best],
        "quotes": float(bool(is_quoted)),
        # The question's words may be synonyms, or another subject, as "logs" for "backups".
        "swaps": _letters(said & asked - around) / max(1, _letters(said)),
        "invents": float(bool(output["unsupported"])),
        "is_disputed": float(bool(rivals)),
    }


def _disputing(
    reply: str, question: str, cited: Citation, passages: Mapping[int, str]
) -> Iterator[Citation]:
    """Yields other passages' sentences on the same subject, with another number, date or name."""
    source, asked = cited["quote"], _stems(question)
    subject = {word for word in asked & _stems(source) if _letters({word})}
    given = _values(reply) & _values(source) - _values(question)
    shapes, known = set(map(_shape, given)), _values(source) | _values(question) | _values(reply)
    for index in sorted(passages.keys() - {cited["passage"]}):
        for found in SENTENCE.finditer(passages[index]) if subject else ():
            own = _values(found[0])
            is_other = shapes & set(map(_shape, own - known))
            if is_other and subject <= _stems(found[0]) and not given <= own:
                yield _citation(index, found[0], found.start())
                break


def _values(text: str) -> set[str]:
    """Returns a text's words that have a digit, or a capital that does not begin a sentence."""
    words = [
        word for one in SENTENCE.findall(text) for word in WORD.findall(one[:1].lower() + one[1:])
    ]
    return {word for word in words if word[0].isupper() or re.search(r"\d", word)}


def _shape(word: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", word))


def _stems(text: str) -> set[str]:
    return set(map(stem, _terms(text)))


def _letters(words: set[str]) -> int:
    return sum(len(word) for word in words if len(word) >= _MIN_LETTERS or _UNSPACED.match(word))


def cite_words(reply: str, question: str, passages: Mapping[int, str]) -> list[Citation]:
    """Cites for each sentence of a reply the one that shares the most rare words with it.

    The question's words count too, but less, so that a bare yes has a citation.
    """
    quotes = [(i, quote) for i, text in passages.items() for quote in SENTENCE.finditer(text)]
    sentences = [(_citation(i, quote[0], quote.start()), _terms(quote[0])) for i, quote in quotes]
    counts = Counter(term for _, terms in sentences for term in terms)
    asked, found = _terms(question), list[Citation]()

    def weight(terms: set[str]) -> float:
        return math.fsum(
            (_WEIGHT_OF_THE_QUESTION if term in asked else 1.0) / max(1, counts[term]) ** 0.5
            for term in terms
        )

    for said in map(_terms, SENTENCE.findall(reply) if sentences else ()):
        best, terms = max(sentences, key=lambda pair: weight(pair[1] & (said | asked)))
        wanted = said if weight(said & terms) else asked
        if weight(wanted & terms) >= _LEAST_SHARED * weight(wanted) > 0:
            found.append(best)
        # A sentence of a summary may join several, so it also cites any that it mostly repeats.
        repeated = ((one, own) for one, own in sentences if len(said & own) > 1)
        found += [one for one, own in repeated if weight(own & said) > weight(own - said)]
    keys = [(one["passage"], one["quote"]) for one in found]
    return [one for index, one in enumerate(found) if keys[index] not in keys[:index]]


def cite_fields(fields: Iterable[Mapping[str, Any]]) -> list[Citation]:
    """Cites the source of each field that was quoted from a passage."""
    places = ((f["passage"], f["source"], f["start"]) for f in fields if f["passage"] is not None)
    return [_citation(*place) for place in dict.fromkeys(places)]


def _citation(passage: int, quote: str, start: int) -> Citation:
    return Citation(passage=passage, quote=quote, start=start, end=start + len(quote))


def _terms(text: str) -> set[str]:
    """Returns a text's words, and pairs of characters in a script without spaces."""
    words = WORD.findall(text.casefold())
    pairs = (a + b for a, b in pairwise(words) if _UNSPACED.match(a))
    return {*words, *pairs}
