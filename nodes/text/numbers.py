"""Finds the numbers in a text, with their signs, digit groups and decimal marks."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from . import Span

MAX_DIGITS = 60

_RUN = rf"\d{{1,{MAX_DIGITS}}}"
_DIGITS = r"(?:\d{1,3}(?:[ '\xa0\u202f]\d{3}){1,4}(?!\d)|\d+|(?<!\S)\.\d+)(?:[.,]\d+)*"
NUMBER = regex.compile(
    r"(?:(?<![\w)])[-\u2212])?(?:\d{1,3}(?:[ '\xa0\u202f]\d{3}){1,4}(?=[.,]\d\d\b)|\d+"
    r"|(?<!\S)\.\d+)(?:[.,]\d+)*"
)
"""What is surely one number. Spaces group its digits only before cents, as in "1 200,50"."""
DECIMAL = rf"\d{{1,3}}(?:,\d{{3}}){{1,20}}(?!\d)(?:\.{_RUN})?|{_RUN}(?:\.{_RUN})?|(?<!\w)\.{_RUN}"
"""A pattern for an unsigned number after `in_english_notation`."""
_SIGNED = regex.compile(
    r"(?:(?<![\w)-])(?P<minus>[-\u2212\u2013])(?:(?:\p{Sc}|[A-Z]{2,3}) ?)?)?"
    rf"(?P<digits>{_DIGITS})"
    r"(?:(?<=[.,]\d\d)(?P<minus>[-\u2212])(?![\w-]| \d))?"
)
_GROUPED = regex.compile(r"-?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?|-?\d+(?:\.\d+)?")
_OPENING_BRACKET = regex.compile(r"(?r)\((?:\p{Sc} ?)?")
# After a bracket, commas more likely separate coordinates.
_OUTSIDE_BRACKETS = regex.compile(
    r"(?<=^-?)(?:\d\d?(?: \d{3})+|\d{3}(?: 000)+)$"  # spaces may group a number that is alone
    rf"|(?<![\w,.(\[{{])(?=\d){NUMBER.pattern}"
)
_LIST_ITEM = regex.compile(r"(?<![\d.])\d+(?:\.\d+)?(?!\.?\d)")

_OPERATORS = str.maketrans("\N{MULTIPLICATION SIGN}\N{DIVISION SIGN}", "*/", "$")
_OPERAND = r"\d{1,15}+(?:\.\d{1,15}+)?+"
_UNIT = r"(?: (?!x )[a-z]{1,20}+(?:/[a-z]{1,20}+)?+){0,4}+(?: \([a-z ]{1,40}+\))?+"
_OPERATOR = r" ?+[-+*/x] ?+"
# Neither side may be only a part of a longer formula.
_SUM = re.compile(
    rf"(?<![\d.)^/*+-])(?<![-+*/^] )(?<! x )((?:{_OPERAND}{_UNIT}{_OPERATOR}){{1,8}}{_OPERAND})"
    rf"{_UNIT} ?= ?(-?{_OPERAND})(?!{_UNIT}{_OPERATOR}[\d(]|[%^]| r)"
)
_TERM = re.compile(rf"(?:([-+*/x]) ?)?({_OPERAND})")


class Number(NamedTuple):
    span: Span
    values: list[Decimal]
    """What it may mean, the reading with a decimal point first: 1,200 is 1200 or 1.2."""
    is_whole: bool
    """False for a second reading of the same characters, such as the 200 of "100 200"."""


def read_number(text: str) -> list[Decimal]:
    """Reads a `NUMBER` with a decimal point and with a decimal comma, where each makes sense."""
    text = regex.sub(r"^(-?)\.", r"\g<1>0.", regex.sub(r"[\s']", "", text).replace("\u2212", "-"))
    swapped = text.translate(str.maketrans(".,", ",."))
    fitting = (one for one in (text, swapped) if _GROUPED.fullmatch(one))
    return [Decimal(one.replace(",", "")) for one in fitting if len(one) <= MAX_DIGITS]


def find_numbers(text: str) -> Iterator[Number]:
    """Yields every reading of a text's numbers. "(5)" may be negative, as it is in accounts."""
    for found in _SIGNED.finditer(text):
        (start, end), values = found.span(), read_number(found["digits"])
        if found["minus"]:
            values = [-value for value in values]
        elif (opening := _OPENING_BRACKET.match(text, 0, start)) and text.startswith(")", end):
            yield Number((opening.start(), end + 1), [-value for value in values], False)
        if values:
            yield Number((start, end), values, True)
        for item in _list_items(found, is_number=bool(values)):
            yield Number(item.span(), read_number(item[0]), not values)


def terms(text: str, *, signed: bool = False) -> list[tuple[str, Span]]:
    """Lists the words, in lower case, and the numbers, each in one spelling: 1,000.0 is 1000."""
    words = [(word[0].casefold(), word.span()) for word in re.finditer(r"[^\W\d]+", text)]
    return sorted([*words, *_spellings(text, signed)], key=lambda term: term[1])


def magnitudes(text: str) -> set[str]:
    """Returns the numbers without their signs, each in one spelling."""
    return {number for number, _ in _spellings(text, signed=False)}


def in_english_notation(text: str) -> str:
    """Rewrites numbers such as 1.234,50 and 0,125. "2,5" stays, as it may be a list."""

    def rewritten(found: regex.Match[str]) -> str:
        stays = regex.fullmatch(r"[\d.]+|(?!0,\d{3})[\d,]+", found[0])
        return found[0] if stays or not (values := read_number(found[0])) else f"{values[0]:f}"

    return _OUTSIDE_BRACKETS.sub(rewritten, text)


def without_thousands_commas(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _list_items(found: regex.Match[str], *, is_number: bool) -> list[regex.Match[str]]:
    """Splits digits that may be a list, as "1,2,3", "[100,200]" and "100 200" may."""
    text, (start, end), digits = found.string, found.span(), found["digits"]
    is_listed = "," in digits and (text.startswith("]", end) or text.endswith(",", 0, start))
    may_be_a_list = not is_number or " " in digits or is_listed
    return list(_LIST_ITEM.finditer(text, *found.span("digits"))) if may_be_a_list else []


def _spellings(text: str, signed: bool) -> Iterator[tuple[str, Span]]:
    """Yields one reading of each number. What may be a list is taken for one."""
    for found in _SIGNED.finditer(text):
        items = _list_items(found, is_number=bool(read_number(found["digits"])))
        for start, end in [item.span() for item in items] or [found.span("digits")]:
            values = read_number(text[start:end])
            spelling = f"{values[0]:f}" if values else text[start:end]  # such as 1.2.3
            if values and "." in spelling:
                spelling = spelling.rstrip("0").rstrip(".")
            is_negative = signed and found["minus"] and start == found.start("digits")
            yield "-" + spelling if is_negative else spelling, (start, end)


class Sum(NamedTuple):
    operands: tuple[float, ...]
    result: float
    holds: bool
    """Whether it is right. A result may be rounded to its last digit."""


def written_sums(text: str) -> list[Sum]:
    """Lists the arithmetic that a text writes out, such as "3 bags * 4 pears = 12", each once.

    Stored selectors weigh what this finds, so it keeps its own narrow pattern for a number.
    """
    plain = without_thousands_commas(text.casefold().translate(_OPERATORS))
    return list(dict.fromkeys(_read_sum(left, right) for left, right in _SUM.findall(plain)))


def _read_sum(left: str, right: str) -> Sum:
    found = _TERM.findall(re.sub(r"\(.*?\)|[a-z]{2,}(?:/[a-z]+)?", "", left))
    terms = [(operator, float(digits)) for operator, digits in found]
    allowed = 0.51 * 10 ** -len(right.partition(".")[2])
    holds = abs(_evaluate(terms) - float(right)) <= allowed
    return Sum(tuple(number for _, number in terms), float(right), holds)


def _evaluate(terms: list[tuple[str, float]]) -> float:
    parts: list[float] = []
    for operator, number in terms:
        if operator in ("", "+", "-") or not parts:
            parts.append(-number if operator == "-" else number)
        elif operator in "*x":
            parts[-1] *= number
        else:
            parts[-1] /= number or float("nan")
    return sum(parts)
