"""Reads the words, numbers and dates of a text, whichever way they are spelt."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import regex
from dateutil import parser

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""The scripts without spaces, in which a value may begin or end at any character."""
_LETTERS = rf"[^\W{UNSPACED}]+"

WORD = regex.compile(
    rf"[{UNSPACED}]|{_LETTERS}(?:(?:[-./@+'\u2019]|://|(?<=\d)[,:](?=\d)){_LETTERS})*|[%\p{{Sc}}]"
)
"""An id, an email address, a date and a number are each one word."""
NUMBER = regex.compile(
    r"(?:(?<![\w)])[-\u2212])?(?:\d{1,3}(?:[ '\xa0\u202f]\d{3}){1,4}(?=[.,]\d\d\b)|\d+"
    r"|(?<!\S)\.\d+)(?:[.,]\d+)*"
)
DATE = regex.compile(
    r"(?<!\d)(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\p{L}{0,2}\.?[ -]\p{L}{3,9},?[ -]\d{2,4}"
    r"|\p{L}{3,9}\.? \d\d?\p{L}{0,2},? \d{4})(?!\d)"
)
TIME = regex.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?")

_NOISE = regex.compile(r"(?!(?<=\d)[.,]\d\d?(?![\d.,])|^-\d|(?<=\w\+?)[-+#]\+?$|(?<=\w)\+\+)[\W_]")
_SEPARATOR = regex.compile(r"(?:\s|_|,(?!\d)|(?<!\d),|(?<=\p{L})-(?=\p{L}))+")
_GROUPED = regex.compile(r"-?[1-9]\d{0,2}(?:(,)\d{2,3})*(,)\d{3}(?:\.\d+)?|-?\d+(?:\.\d+)?")
_SIGNED = regex.compile(
    r"(?:(?<![\w)-])(?P<minus>[-\u2212\u2013])(?:(?:\p{Sc}|[A-Z]{2,3}) ?)?)?"
    r"(?P<digits>(?:\d{1,3}(?:[ '\xa0\u202f]\d{3}){1,4}(?!\d)|\d+|(?<!\S)\.\d+)(?:[.,]\d+)*)"
    r"(?:(?<=[.,]\d\d)(?P<minus>[-\u2212])(?![\w-]| \d))?"
)
_OPENING = regex.compile(r"(?r)\((?:\p{Sc} ?)?")
_IN_A_ROW = regex.compile(r"(?<![\d.])\d+(?:\.\d+)?(?!\.?\d)")
_MOST_DIGITS = 40


def word_count(text: str) -> int:
    return len(WORD.findall(text))


def bare(text: str) -> str:
    """Drops a text's case, spaces and punctuation, but for a decimal mark and a sign."""
    return _NOISE.sub("", text.casefold())


def loose(text: str) -> list[str]:
    """Splits a text into words that its case, its separators and a full stop do not change."""
    return _SEPARATOR.split(text.casefold().strip().rstrip(".,"))


def numbers_spelt(text: str) -> list[Decimal]:
    """Reads a `NUMBER` with a decimal point and with a decimal comma, where each makes sense."""
    text = regex.sub(r"^(-?)\.", r"\g<1>0.", regex.sub(r"[\s']", "", text).replace("\u2212", "-"))
    swapped = text.translate(str.maketrans(".,", ",."))
    fitting = (one for one in (text, swapped) if _GROUPED.fullmatch(one))
    return [Decimal(one.replace(",", "")) for one in fitting if len(one) <= _MOST_DIGITS]


class Number(NamedTuple):
    span: tuple[int, int]
    values: list[Decimal]
    is_whole: bool
    """False for what may be one of a row, as in [100,200] or "100 200"."""


def numbers_in(text: str) -> Iterator[Number]:
    """Yields a text's numbers with their signs. One in brackets may be negative, as in accounts."""
    for found in _SIGNED.finditer(text):
        (start, end), digits = found.span(), found["digits"]
        values = numbers_spelt(digits)
        if found["minus"]:
            values = [-value for value in values]
        elif (opening := _OPENING.match(text, 0, start)) and text.startswith(")", end):
            yield Number((opening.start(), end + 1), [-value for value in values], False)
        if values:
            yield Number((start, end), values, True)
        is_listed = "," in digits and (text.startswith("]", end) or text.endswith(",", 0, start))
        is_a_row = not values or " " in digits or is_listed
        for part in _IN_A_ROW.finditer(text, *found.span("digits")) if is_a_row else ():
            yield Number(part.span(), numbers_spelt(part[0]), not values)


def dates_spelt(text: str) -> set[datetime]:
    """Reads a `DATE` with the day first and with the month first. A year in front fixes both."""
    found = set()
    for is_day_first in (False,) if text[:4].isdecimal() else (False, True):
        with suppress(ValueError, ArithmeticError):
            found.add(
                parser.parse(text, default=datetime.min, dayfirst=is_day_first, ignoretz=True)
            )
    return found
