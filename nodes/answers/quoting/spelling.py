"""Reads the words, numbers and dates of a text, whichever way they are spelt."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal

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


def dates_spelt(text: str) -> set[datetime]:
    """Reads a `DATE` with the day first and with the month first. A year in front fixes both."""
    found = set()
    for is_day_first in (False,) if text[:4].isdecimal() else (False, True):
        with suppress(ValueError, ArithmeticError):
            found.add(
                parser.parse(text, default=datetime.min, dayfirst=is_day_first, ignoretz=True)
            )
    return found
