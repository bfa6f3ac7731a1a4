"""Finds dates, times of day and codes, whose digits are not numbers to calculate with."""

import re
from collections.abc import Iterator

_NAMES = "january february march april may june july august september october november december"
_MONTHS = [name[:3] for name in _NAMES.split()]
_MONTH = rf"(?:{'|'.join([*_NAMES.split(), 'sept', *_MONTHS])})\b\.?"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?!\d|[.,:]\d{1,3}\b)"
_ORDINAL = r"(?:st|nd|rd|th)?\b"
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


def find_dates(text: str) -> Iterator[tuple[int, int, str, str | None]]:
    """Gives the start and end of each, its standard spelling, and "am" or "pm" if that is known."""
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
