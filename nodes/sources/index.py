"""Looks values up in the sources: the text that the model was given, without its own replies."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import regex
from rapidfuzz import fuzz

from ..runtime.run import Run
from ..text import Span
from ..text.dates import DATE, read_date
from ..text.notation import Normalised
from ..text.numbers import NUMBER, find_numbers, read_number
from ..text.words import UNSPACED, WORD, loose

BREAK = "\0"
"""Stands between two sources, so that no quotation runs from one into the next."""
MAX_VALUE_LENGTH = 400
"""A value with more characters is only matched exactly, and no span grows longer."""
CONTEXT_LENGTH = 80
"""How many characters beside a value count as near it."""

_LETTER = rf"[^\W\d_{UNSPACED}]"
_IN_A_WORD = rf"{_LETTER}(?={_LETTER})|\d(?=[.,]?\d)|\d[.,](?=\d)"
_STARTS_A_WORD = regex.compile(rf"(?<!{_IN_A_WORD})")
# A Korean particle is written with the word before it.
_ENDS_A_WORD = regex.compile(rf"(?<!{_IN_A_WORD})|(?=\p{{Hangul}})")
_LIST_MARK = regex.compile(r"^[ \t*#]*\d{1,2}[.)](?=\s)", regex.MULTILINE)
_CODE = regex.compile(r"(?=(?:\D*\d){6})[\w ()+./-]{6,40}")


class Sources:
    """Finds values in a run's sources. A span is a place in `text`."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts, self.text = texts, BREAK.join(texts)

    def find(self, value: object) -> Span | None:
        """Finds a string in any case and spacing, and a number or a date in any notation."""
        return next(self._occurrences(value), None)

    def find_all(self, value: object) -> list[Span]:
        """Like `find`, for every place where the value stands. The closest spellings come first."""
        by_start: dict[int, Span] = {}
        for span in self._occurrences(value):
            by_start.setdefault(span[0], span)
        return list(by_start.values())

    def locate(self, span: Span) -> tuple[int, int, int]:
        """Returns the index of the source that holds a span, and its start and end in that."""
        index = bisect_right(self._starts, span[0]) - 1
        return index, span[0] - self._starts[index], span[1] - self._starts[index]

    def quote(self, value: object) -> str | None:
        return self.text[slice(*span)] if (span := self.find(value)) else None

    def before(self, place: int) -> str:
        """Returns the text just before `place`, within the same source."""
        return self.text[max(0, place - CONTEXT_LENGTH) : place].rpartition(BREAK)[2]

    def nearest(self, value: str) -> tuple[Span, float]:
        """Returns the span that is most similar to `value`, and their similarity from 0 to 1."""
        found = fuzz.partial_ratio_alignment(value.lower(), self._lowered)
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
        numbers = self._number_spans
        return any((i := bisect_left(numbers, (at,))) and at < numbers[i - 1][1] for at in span)

    def words_between(self, start: int, end: int) -> list[Span]:
        """Lists the words that begin from `start` and before `end`."""
        return self.words[bisect_left(self.words, (start,)) : bisect_left(self.words, (end,))]

    def words_starting_with(self, lowered: str) -> list[Span]:
        return [word for word in self.words if self._lowered.startswith(lowered, word[0])]

    def word_at(self, place: int) -> int:
        """Returns the index of the word that holds `place`, or else of the next."""
        return bisect_right(self.words, place, key=lambda word: word[1])

    @cached_property
    def words(self) -> list[Span]:
        return [found.span() for found in WORD.finditer(self.text)]

    @cached_property
    def numbers(self) -> dict[Span, list[Decimal]]:
        """Maps each whole number, with its sign, to the values that it may have."""
        return {number.span: number.values for number in find_numbers(self.text) if number.is_whole}

    @cached_property
    def _lowered(self) -> str:
        return self.text.replace("\u0130", "i").lower()  # lowering İ would shift later places

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(len(text) + len(BREAK) for text in self.texts[:-1])]

    def _occurrences(self, value: object) -> Iterator[Span]:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return
        if not isinstance(value, str):
            yield from self._numbers.get(Decimal(str(value)), ())
            return
        if not value.strip() or BREAK in value:
            return
        yield from self._matches(value, self.text, lambda span: span)
        plain, text = Normalised(value).text, self._normalised
        if plain.strip() and (plain, text.text) != (value, self.text):
            yield from self._matches(plain, text.text, text.in_the_original)
        if DATE.fullmatch(value):
            yield from (s for date in sorted(read_date(value)) for s in self._dates.get(date, ()))
        elif NUMBER.fullmatch(value) and not value.startswith("0"):
            yield from (s for number in read_number(value) for s in self._numbers.get(number, ()))

    def _matches(self, value: str, text: str, placed: Callable[[Span], Span]) -> Iterator[Span]:
        for found in (one for pattern in _spellings(value) for one in re.finditer(pattern, text)):
            if _STARTS_A_WORD.match(text, found.start()) and _ENDS_A_WORD.match(text, found.end()):
                span = placed(found.span())
                if not (NUMBER.fullmatch(found[0]) and self.splits_a_number(span)):
                    yield span

    @cached_property
    def _normalised(self) -> Normalised:
        return Normalised(self.text)

    @cached_property
    def _number_spans(self) -> list[Span]:
        return list(self.numbers)

    @cached_property
    def _numbers(self) -> dict[Decimal, list[Span]]:
        """Lists the places of each value. A part of a number counts only if no whole one does."""
        whole, parts = dict[Decimal, list[Span]](), dict[Decimal, list[Span]]()
        for number in find_numbers(self._normalised.text):
            span = self._normalised.in_the_original(number.span)
            for value in number.values:
                (whole if number.is_whole else parts).setdefault(value, []).append(span)
        return parts | whole

    @cached_property
    def _dates(self) -> dict[datetime, list[Span]]:
        dates: dict[datetime, list[Span]] = {}
        for found in DATE.finditer(self.text, overlapped=True):
            for date in read_date(found[0]):
                dates.setdefault(date, []).append(found.span())
        return dates


def sources_of(task: Mapping[str, Any]) -> Sources:
    return _sources(tuple(task.get("sources") or [task["question"]]))


def documents_of(run: Run[Any]) -> Sources:
    """Leaves out the settings' prompts, which are instructions, and may be secret."""
    prompts = (run.settings.system_prompt, run.settings.user_prompt)
    return _sources(tuple(t for t in sources_of(run.task).texts if t not in prompts) or ("",))


_sources = lru_cache(maxsize=64)(Sources)


def _spellings(value: str) -> list[str]:
    """Returns patterns for a string as it is, and in another case and spacing."""
    patterns = [re.escape(value)]
    if len(value) <= MAX_VALUE_LENGTH and (words := list(filter(None, loose(value)))):
        patterns.append("(?i)" + r"[\s,_-]+".join(map(re.escape, words)))
    # Each writer groups a phone number otherwise.
    if _CODE.fullmatch(value) and not regex.fullmatch(r"-\d+|[-\d,]+\.\d+", value):
        patterns.append("(?i)" + r"[ ()./-]{0,2}".join(filter(str.isalnum, value)))
    return patterns


def _facts(text: str) -> Iterator[str]:
    """Yields a text's dates and its other words that hold a digit or are an address."""
    text = _LIST_MARK.sub(" ", text)
    dates = [date for date in DATE.findall(text) if read_date(date)]
    yield from dates
    rest = DATE.sub(lambda found: " " if found[0] in dates else found[0], text)
    yield from (word for word in WORD.findall(rest) if regex.search(r"\d|@|://", word))
