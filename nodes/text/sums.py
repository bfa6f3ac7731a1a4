"""Reads the arithmetic that a text writes out, such as "3 bags * 4 pears = 12". Nothing is run."""

import re
from typing import NamedTuple

from .notation import without_thousands_commas

_PLAIN = str.maketrans("\N{MULTIPLICATION SIGN}\N{DIVISION SIGN}", "*/", "$")
_NUMBER = r"\d{1,15}+(?:\.\d{1,15}+)?+"
_UNIT = r"(?: (?!x )[a-z]{1,20}+(?:/[a-z]{1,20}+)?+){0,4}+(?: \([a-z ]{1,40}+\))?+"
_OPERATOR = r" ?+[-+*/x] ?+"
# Neither side may be only a part of a longer formula.
_SUM = re.compile(
    rf"(?<![\d.)^/*+-])(?<![-+*/^] )(?<! x )((?:{_NUMBER}{_UNIT}{_OPERATOR}){{1,8}}{_NUMBER})"
    rf"{_UNIT} ?= ?(-?{_NUMBER})(?!{_UNIT}{_OPERATOR}[\d(]|[%^]| r)"
)
_TERM = re.compile(rf"(?:([-+*/x]) ?)?({_NUMBER})")


class Sum(NamedTuple):
    operands: tuple[float, ...]
    result: float
    holds: bool
    """Whether it is right. A result may be rounded to its last digit."""


def written_sums(text: str) -> list[Sum]:
    """Lists the sums in the order of the text, each once."""
    plain = without_thousands_commas(text.casefold().translate(_PLAIN))
    return list(dict.fromkeys(_read(left, right) for left, right in _SUM.findall(plain)))


def _read(left: str, right: str) -> Sum:
    found = _TERM.findall(re.sub(r"\(.*?\)|[a-z]{2,}(?:/[a-z]+)?", "", left))
    terms = [(operator, float(digits)) for operator, digits in found]
    allowed = 0.51 * 10 ** -len(right.partition(".")[2])
    holds = abs(_value(terms) - float(right)) <= allowed
    return Sum(tuple(number for _, number in terms), float(right), holds)


def _value(terms: list[tuple[str, float]]) -> float:
    parts: list[float] = []
    for operator, number in terms:
        if operator in ("", "+", "-") or not parts:
            parts.append(-number if operator == "-" else number)
        elif operator in "*x":
            parts[-1] *= number
        else:
            parts[-1] /= number or float("nan")
    return sum(parts)
