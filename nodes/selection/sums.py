"""Checks the arithmetic that a text writes out, such as "3 bags * 4 pears = 12". Nothing is run."""

import re

from ..answers.quantities import without_thousands_commas

_PLAIN = str.maketrans("\N{MULTIPLICATION SIGN}\N{DIVISION SIGN}", "*/", "$")
_NUMBER = r"\d{1,15}+(?:\.\d{1,15}+)?+"
_UNIT = r"(?: (?!x )[a-z]{1,20}+(?:/[a-z]{1,20}+)?+){0,4}+"
_OPERATOR = r" ?+[-+*/x] ?+"
# Neither side may be only a part of a longer formula.
_SUM = re.compile(
    rf"(?<![\d.)^/*+-])(?<![-+*/^] )(?<! x )((?:{_NUMBER}{_UNIT}{_OPERATOR}){{1,8}}{_NUMBER})"
    rf"{_UNIT} ?= ?(-?{_NUMBER})(?!{_UNIT}{_OPERATOR}[\d(]|[%^]| r)"
)
_TERM = re.compile(rf"(?:([-+*/x]) ?)?({_NUMBER})")


def check_sums(text: str) -> tuple[int, int]:
    """Counts the right and the wrong sums. A result may be rounded to its last digit."""
    plain = without_thousands_commas(text.casefold().translate(_PLAIN))
    verdicts = [_holds(left, right) for left, right in _SUM.findall(plain)]
    return verdicts.count(True), verdicts.count(False)


def _holds(left: str, right: str) -> bool:
    terms: list[float] = []
    for operator, digits in _TERM.findall(re.sub(r"[a-z]{2,}(?:/[a-z]+)?", "", left)):
        number = float(digits)
        if operator in ("", "+", "-") or not terms:
            terms.append(-number if operator == "-" else number)
        elif operator in "*x":
            terms[-1] *= number
        elif number:
            terms[-1] /= number
        else:
            return False
    return abs(sum(terms) - float(right)) <= 0.51 * 10 ** -len(right.partition(".")[2])
