"""The text from which values may be quoted: all that the model was told, and none that it said."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import regex
from rapidfuzz import fuzz

from ..text.extraction import Span
from ..text.unicode import Normalised
from ..text.words import DATE, NUMBER, UNSPACED, WORD, dates_spelt, loose, numbers_in, numbers_spelt

BREAK = "\0"
"""Stands between two sources, so that no quotation runs from one into the next."""

_LETTER = rf"[^\W\d_{UNSPACED}]"
_IN_A_WORD = rf"{_LETTER}(?={_LETTER})|\d(?=[.,]?\d)|\d[.,](?=\d)"
_STARTS_A_WORD = regex.compile(rf"(?<!{_IN_A_WORD})")
# A Korean particle is written with the word before it.
_ENDS_A_WORD = regex.compile(rf"(?<!{_IN_A_WORD})|(?=\p{{Hangul}})")
_LIST_MARK = regex.compile(r"^[ \t*#]*\d{1,2}[.)](?=\s)", regex.MULTILINE)
_CODE = regex.compile(r"(?=(?:\D*\d){6})[\w ()+./-]{6,40}")
_LONGEST_LOOSE_MATCH = 400


class Sources:
    """Finds values in a run's sources. A span is a place in `text`."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.text = BREAK.join(texts)

    def find(self, value: object) -> Span | None:
        """Finds a string in any case and spacing, and a number or a date in any notation."""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return None
        if not isinstance(value, str):
            return self._numbers.get(Decimal(str(value)))
        found = self._spelt(value)
        if not found and DATE.fullmatch(value):
            return next(filter(None, map(self._dates.get, sorted(dates_spelt(value)))), None)
        if not found and NUMBER.fullmatch(value) and not value.startswith("0"):
            return next(filter(None, map(self._numbers.get, numbers_spelt(value))), None)
        return found

    def quote(self, value: object) -> str | None:
        return self.text[slice(*span)] if (span := self.find(value)) else None

    def holds_exactly(self, value: str) -> bool:
        return bool(value.strip()) and BREAK not in value and value in self.text

    def nearest(self, value: str) -> tuple[Span, float]:
        """Finds the stretch that is most like `value`, and how like it from 0 to 1."""
        found = fuzz.partial_ratio_alignment(_lower(value), self.lowered)
        if not found or len(value) > len(self.text):
            return (0, 0), 0.0
        return (found.dest_start, found.dest_end), found.score / 100

    def unsupported(self, text: str) -> list[str]:
        """Lists the numbers, dates and ids of a text that no source has, each once."""
        # A reply may give a number's sign in words.
        facts = (one for one in _facts(text) if not (self.find(one) or self.find(f"-{one}")))
        return list(dict.fromkeys(facts))

    def splits_a_number(self, span: Span) -> bool:
        """Tells whether a span has only a part of a number, such as its digits without its sign."""
        near = (self._number_spans[bisect_left(self._number_spans, (place,)) - 1] for place in span)
        return bool(self._number_spans) and any(
            a < at < b for at, (a, b) in zip(span, near, strict=True)
        )

    def words_between(self, start: int, end: int) -> list[Span]:
        """Lists the words that begin from `start` and before `end`."""
        return self.words[bisect_left(self.words, (start,)) : bisect_left(self.words, (end,))]

    def word_at(self, place: int) -> int:
        """Returns the index of the word that holds `place`, or else of the next."""
        return bisect_right(self.words, place, key=lambda word: word[1])

    @cached_property
    def words(self) -> list[Span]:
        return [found.span() for found in WORD.finditer(self.text)]

    @cached_property
    def numbers(self) -> dict[Span, list[Decimal]]:
        """Maps each whole number, with its sign, to the values that it may have."""
        return {number.span: number.values for number in numbers_in(self.text) if number.is_whole}

    @cached_property
    def lowered(self) -> str:
        return _lower(self.text)

    def _spelt(self, value: str) -> Span | None:
        if not value.strip() or BREAK in value:
            return None
        if found := self._first(_spellings(value), self.text, lambda span: span):
            return found
        plain, text = Normalised(value).text, self._normalised
        is_new = plain.strip() and (plain, text.text) != (value, self.text)
        return self._first(_spellings(plain), text.text, text.in_the_original) if is_new else None

    def _first(self, patterns: list[str], text: str, placed: Callable[[Span], Span]) -> Span | None:
        for found in (one for pattern in patterns for one in re.finditer(pattern, text)):
            if _STARTS_A_WORD.match(text, found.start()) and _ENDS_A_WORD.match(text, found.end()):
                span = placed(found.span())
                if not (NUMBER.fullmatch(found[0]) and self.splits_a_number(span)):
                    return span
        return None

    @cached_property
    def _normalised(self) -> Normalised:
        return Normalised(self.text)

    @cached_property
    def _number_spans(self) -> list[Span]:
        return list(self.numbers)

    @cached_property
    def _numbers(self) -> dict[Decimal, Span]:
        found: dict[Decimal, Span] = {}
        for number in sorted(numbers_in(self._normalised.text), key=lambda one: not one.is_whole):
            for value in number.values:
                found.setdefault(value, self._normalised.in_the_original(number.span))
        return found

    @cached_property
    def _dates(self) -> dict[datetime, Span]:
        dates = reversed(list(DATE.finditer(self.text, overlapped=True)))
        return {date: found.span() for found in dates for date in dates_spelt(found[0])}


def sources_of(task: Mapping[str, Any]) -> Sources:
    return _sources(tuple(task.get("sources") or [task["question"]]))


_sources = lru_cache(maxsize=64)(Sources)


def _spellings(value: str) -> list[str]:
    """Returns patterns for a string as it is, and in another case and spacing."""
    patterns = [re.escape(value)]
    if len(value) <= _LONGEST_LOOSE_MATCH and (words := list(filter(None, loose(value)))):
        patterns.append("(?i)" + r"[\s,_-]+".join(map(re.escape, words)))
    # Each writer groups a phone number otherwise.
    if _CODE.fullmatch(value) and not regex.fullmatch(r"-\d+|[-\d,]+\.\d+", value):
        patterns.append("(?i)" + r"[ ()./-]{0,2}".join(filter(str.isalnum, value)))
    return patterns


def _facts(text: str) -> Iterator[str]:
    """Yields a text's dates and its other words that hold a digit or are an address."""
    text = _LIST_MARK.sub(" ", text)
    dates = [date for date in DATE.findall(text) if dates_spelt(date)]
    yield from dates
    rest = DATE.sub(lambda found: " " if found[0] in dates else found[0], text)
    yield from (word for word in WORD.findall(rest) if regex.search(r"\d|@|://", word))


def _lower(text: str) -> str:
    """Lowers a text's case, and keeps its length."""
    return text.replace("\u0130", "i").lower()
