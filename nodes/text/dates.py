"""Finds dates and times of day."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import regex
from dateutil import parser

from . import english

DATE = regex.compile(
    r"(?<!\d)(?:\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?\p{L}{0,2}\.?[ -]\p{L}{3,9},?[ -]\d{2,4}"
    r"|\p{L}{3,9}\.? \d\d?\p{L}{0,2},? \d{4})(?!\d)"
)
"""What looks like a whole date, in any language. `read_date` tells whether it is one."""
TIME = regex.compile(r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?")

_MONTHS = [name[:3] for name in english.MONTHS.split()]
_MONTH = rf"(?:{'|'.join([*english.MONTHS.split(), 'sept', *_MONTHS])})\b\.?"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?!\d|[.,:]\d{1,3}\b)"
_ORDINAL = rf"{english.ORDINAL}?\b"
_FORMS = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
    r"(?P<either>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
    rf"(?P<day>{_DAY}){_ORDINAL}[ -](?:of )?(?P<month>{_MONTH})(?:,?[ -](?P<year>\d{{4}}))?",
    rf"(?P<month>{_MONTH}) (?:the )?(?P<day>{_DAY}){_ORDINAL}(?:,? ?(?P<year>\d{{4}}))?",
    rf"(?P<month>{_MONTH}),? (?:of )?(?P<year>\d{{4}})",
    r"(?P<hour>2[0-3]|[01]?\d)(?::(?P<minute>[0-5]\d)(?!:)|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?",
    r"(?P<code>\d{1,20}(?:\.\d{1,20}){2,9}|0\d{3,60}|[12]\d\d0s\b)",
)
_PATTERNS = [
    re.compile(rf"(?<![\w.,:/^{{]){form}(?!\d)", re.IGNORECASE | re.ASCII) for form in _FORMS
]


def read_date(text: str) -> set[datetime]:
    """Reads a `DATE` with the day first and with the month first. A year in front fixes both."""
    found = set()
    for is_day_first in (False,) if text[:4].isdecimal() else (False, True):
        with suppress(ValueError, ArithmeticError):
            found.add(
                parser.parse(text, default=datetime.min, dayfirst=is_day_first, ignoretz=True)
            )
    return found


def find_dates(text: str) -> Iterator[tuple[int, int, str, str | None]]:
    """Finds what has digits but is no number: dates, whole or partial, times, and codes.

    Yields the start and end of each, its standard spelling, and "am" or "pm" if that is known.
    """
    found = (match for pattern in _PATTERNS for match in pattern.finditer(text))
    end = 0
    for match in sorted(found, key=lambda match: (match.start(), -match.end())):
        # In lower case, "may" and "march" are verbs.
        is_verb = match.groupdict().get("month") in ("may", "march") and not match["year"]
        if match.start() >= end and not is_verb:
            end = match.end()
            yield match.start(), end, *_standard(match.groupdict())


def _standard(parts: dict[str, str]) -> tuple[str, str | None]:
    if "code" in parts:
        return parts["code"], None
    if "hour" in parts:
        hour = int(parts["hour"])
        half = "p" if hour > 12 else "a" if parts["hour"][0] == "0" else None
        half = (parts["half"] or half or "").lower()
        return f"{hour % 12 or 12}:{parts['minute'] or '00'}", half + "m" if half else None
    if "either" in parts:
        # The month comes first, unless it cannot.
        month, day = int(parts["either"]), int(parts["other"])
        month, day = (day, month) if month > 12 else (month, day)
    else:
        name, day = parts["month"][:3].casefold(), int(parts.get("day") or 0)
        month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    return f"{parts['year'] or ''}-{month}-{day}", None
