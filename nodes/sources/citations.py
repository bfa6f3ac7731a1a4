"""Cites the passages for an answer, and gathers the evidence that the citations back it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import regex
from text_to_num import alpha2digit

from ..runtime.run import Run
from ..runtime.state import Citation
from ..text import english
from ..text.words import QUESTION_MARK, SENTENCE, UNSPACED, WORD, stem
from ..voting.selector.features import Features
from .passages import check_answer, doubt_of

_VERDICT = re.compile(rf"\W*(?:{english.AFFIRMATIVE}|{english.NEGATIVE})\s*(?:[^\w\s]|\Z)", re.I)
_UNSPACED = regex.compile(rf"[{UNSPACED}]")
# The share of a sentence's words, weighed by their rarity, that its source must have.
_LEAST_SHARED = 0.25
_WEIGHT_OF_THE_QUESTION = 0.3
_FUNCTION_WORDS = {*map(stem, english.SHORT_WORDS | english.STOP_WORDS | english.FILLER)}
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
    options = [citations] if citations else [[one] for one in read]
    if not options or (QUESTION_MARK.search(reply) and _stems(reply) <= _stems(question)):
        return [], {}  # an echo of the question answers nothing
    sources = [" ".join(one["quote"] for one in option) for option in options]
    checks = await run.gather([check_answer(run, question, one, reply) for one in sources])
    best = max(range(len(options)), key=lambda index: checks[index].get("gain", 0.0))
    citations, source = options[best], sources[best]
    around = " ".join(passages[one["passage"]] for one in citations)
    rivals = list(_disputing(reply, question, citations[0], passages))
    return citations + [one for one in rivals if one not in citations], {
        "is_cited": 1.0,
        **checks[best],
        **await _of_swaps(run, reply, source, around),
        "quotes": float(output["answer_format"] == "labels" or _quotes(reply, question, source)),
        "invents": float(bool(output["unsupported"])),
        "is_disputed": float(bool(rivals)),
    }


def _quotes(reply: str, question: str, source: str) -> bool:
    """Tells whether the source has a word that the reply adds. A yes or a no needs none."""
    said = _stems(reply)
    added = said - _stems(question)
    telling = {word for word in added if _is_telling(word) or re.search(r"\d", word)}
    return bool(_VERDICT.match(reply) or (telling or added or said) & _stems(source))


async def _of_swaps(run: Run[Any], reply: str, source: str, around: str) -> Features:
    """Weighs a reply that copies its source, but puts the question's words in place of some.

    They may be synonyms. They may also be another subject, as "logs" for "backups".
    """
    question, said, stated = run.task["question"], _stems(reply), _stems(source)
    swapped = said & _stems(question) - _stems(around) - _FUNCTION_WORDS
    if not (swapped and len(stated) / 2 <= len(said & stated) < len(stated)):
        return {}
    doubt = await doubt_of(run, reply, source)
    return {"doubt": doubt, "swaps_a_name": float(bool(swapped & _names_in(question)))}


def _disputing(
    reply: str, question: str, cited: Citation, passages: Mapping[int, str]
) -> Iterator[Citation]:
    """Yields other passages' sentences on the same subject, with another number, date or name."""
    source, asked = cited["quote"], _stems(question)
    names = _names_in(question)
    subject = {word for word in asked & _stems(source) if word in names or _is_telling(word)}
    said, stated = _values(reply), _values(source)
    given = said.keys() & stated.keys() - asked
    shapes, known = {stated[word] for word in given}, {*said, *stated, *asked}
    for index in sorted(passages.keys() - {cited["passage"]}):
        for found in SENTENCE.finditer(passages[index]) if subject else ():
            own = _values(found[0])
            is_other = any(own[word] in shapes for word in own.keys() - known)
            if is_other and subject <= _stems(found[0]) and not given <= own.keys():
                yield _citation(index, found[0], found.start())
                break


def _values(text: str) -> dict[str, str]:
    """Maps a text's numbers and capitalised words to their shape, such as 9:9 for a time."""
    written = WORD.findall(alpha2digit(text, "en", 0))
    words = (word for word in written if word[0].isupper() or re.search(r"\d", word))
    found = {stem(word.casefold()): _shape(word) for word in words}
    return {word: found[word] for word in found if word not in _FUNCTION_WORDS}


def _names_in(question: str) -> set[str]:
    """Returns a question's names and numbers. Its first word has a capital in any case."""
    return set(_values(question[:1].lower() + question[1:]))


def _shape(word: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", word))


def _stems(text: str) -> set[str]:
    return set(map(stem, _terms(text)))


def _is_telling(word: str) -> bool:
    return len(word) >= _MIN_LETTERS or bool(_UNSPACED.match(word))


def cite_words(reply: str, question: str, passages: Mapping[int, str]) -> list[Citation]:
    """Cites for each sentence of a reply the one that shares the most rare words with it.

    The question's words count too, but less, so that a bare yes has a citation.
    """
    quotes = [(i, quote) for i, text in passages.items() for quote in SENTENCE.finditer(text)]
    sentences = [(_citation(i, quote[0], quote.start()), _terms(quote[0])) for i, quote in quotes]
    counts = Counter(term for _, own in sentences for term in own)
    asked, found = _terms(question), list[Citation]()

    def weight(words: set[str]) -> float:
        return math.fsum(
            (_WEIGHT_OF_THE_QUESTION if term in asked else 1.0) / max(1, counts[term]) ** 0.5
            for term in words
        )

    for said in map(_terms, SENTENCE.findall(reply) if sentences else ()):
        best, held = max(sentences, key=lambda pair: weight(pair[1] & (said | asked)))
        wanted = said if weight(said & held) else asked
        if weight(wanted & held) >= _LEAST_SHARED * weight(wanted) > 0:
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
