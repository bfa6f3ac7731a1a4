"""The values in an answer, with their units, however they are written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from text_to_num import alpha2digit

from .values.dates import find_dates
from .values.formula_spans import find_formulas
from .values.formulas import read_formula
from .values.units import UNITS, Unit, unit_at
from .values.value import Value, same_value, solution_of

_MAX_FORMULA_TEXT = 1000
"""In a longer text, formulas are read as their numbers and signs."""

_SCALES = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3},
    **{"million": 10**6, "billion": 10**9, "trillion": 10**12},
}
_PARTS = {
    **{"half": 2, "halves": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5},
    **{"sixth": 6, "seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10},
}
_DIGITS = r"\d{1,3}(?:,\d{3}){1,20}(?!\d)(?:\.\d{1,60})?|\d{1,60}(?:\.\d{1,60})?|(?<!\w)\.\d{1,60}"
_NUMBER = re.compile(
    rf"""
    (?P<code>[a-z](?<![a-z][a-z])(?<!\dx)[a-z]{{0,20}}\d\w*)  # such as "h2o", which holds no number
    |(?P<minus>(?<![\w)%])-|^-\s|\b(?:minus|negative)\s)?(?:(?<![\w)+])\+)?
    (?:(?P<currency>[$€£¥₹])\s?(?P<late_minus>-)?)?
    (?:(?P<whole>\d{{1,60}})\s(?=\d{{1,60}}/\d))?
    (?P<digits>{_DIGITS})
    (?:e(?P<exponent>[-+]?\d{{1,2}})\b|\s?/\s?(?P<denominator>[1-9]\d{{0,59}})|(?:st|nd|rd|th)\b)?
    (?:\s(?P<scale>{"|".join(_SCALES)})\b)?
    """,
    re.VERBOSE,
)
_ORDINAL_PARTS = "|".join(part for part in _PARTS if part.endswith(("th", "rd")))
# Words that the converter would take for numbers where they are none, or are read here instead.
_NOT_A_NUMBER_WORD = re.compile(
    rf"((?<=\d\s)(?:{'|'.join(_SCALES)})\b|\b(?:no|the|this|that|which|each|any)\sone\b"
    rf"|\bone\s(?:of|another)\b|(?<!ty[ -])\bseconds?\b|\bseconds\b|\b(?:{_ORDINAL_PARTS})s\b"
    rf"|(?<=\bone\s)(?:{_ORDINAL_PARTS})\b)"
)


@dataclass(frozen=True)
class Quantity:
    """A number, a date or a formula, with its unit if it has one."""

    value: Value
    unit: Unit | None = None

    def agrees_with(self, other: "Quantity") -> bool:
        """Tells whether two quantities are equal, converting units. A missing unit fits any."""
        if self.unit == other.unit:
            return same_value(self.value, other.value)
        if self.unit and other.unit:
            ours, theirs = self.in_base_unit, other.in_base_unit
            is_known = self.unit.base == other.unit.base and None not in (ours, theirs)
            return is_known and ours == theirs
        return any(same_value(a, b) for a in self.readings for b in other.readings)

    @property
    def in_base_unit(self) -> Fraction | None:
        number = solution_of(self.value)
        return number * self.unit.size if self.unit and isinstance(number, Fraction) else None

    @property
    def readings(self) -> list[Value]:
        """Its values without the unit: for 50%, both 50 and 0.5."""
        number = solution_of(self.value)
        if self.unit == UNITS["%"] and isinstance(number, Fraction):
            return [self.value, number / 100]
        return [self.value]


def read_quantities(text: str) -> tuple[list[Quantity], list[str]]:
    """Reads the quantities of `notation.plain` text, in order.

    Also gives the lower-cased text before each of them, and after the last.
    """
    quantities, gaps, position = list[Quantity](), list[str](), 0
    for start, end, quantity in [*_dates_and_formulas(text), (len(text), len(text), None)]:
        words = _spell_in_digits(text[position:start])
        offset = 0
        if quantities and not quantities[-1].unit:
            unit, offset = unit_at(words, 0)
            quantities[-1] = Quantity(quantities[-1].value, unit)
        for match in _NUMBER.finditer(words):
            if not match["code"] and match.start() >= offset:
                gaps.append(words[offset : match.start()])
                unit, offset = unit_at(words, match.end())
                quantities.append(Quantity(_value(match), unit or UNITS.get(match["currency"])))
        gaps.append(words[offset:])
        quantities += [quantity] if quantity else []
        position = end
    return _with_parts_summed(quantities, gaps)


def _with_parts_summed(
    quantities: list[Quantity], gaps: list[str]
) -> tuple[list[Quantity], list[str]]:
    """Makes one quantity of "2 hours and 30 minutes"."""
    summed, after = list[Quantity](), gaps[:1]
    for quantity, gap in zip(quantities, gaps[1:], strict=True):
        last = summed[-1] if summed and after[-1] in (" ", " and ") else Quantity("")
        whole, part = last.in_base_unit, quantity.in_base_unit
        big, small = last.unit, quantity.unit
        is_part = big and small and big.base == small.base and big.size > small.size
        if is_part and big and whole and part and 0 < part < big.size:
            summed[-1], after[-1] = Quantity((whole + part) / big.size, big), gap
        else:
            summed.append(quantity)
            after.append(gap)
    return summed, after


def _dates_and_formulas(text: str) -> Iterator[tuple[int, int, Quantity]]:
    position = 0
    for start, end, date, half in [*find_dates(text), (len(text), len(text), None, None)]:
        before = text[position:start]
        for first, last in find_formulas(before) if len(text) <= _MAX_FORMULA_TEXT else ():
            yield position + first, position + last, Quantity(read_formula(before[first:last]))
        if date:
            # "3 pm" answers a question whose answer is 3.
            value = Fraction(date.removesuffix(":00")) if date.endswith(":00") else date
            yield start, end, Quantity(value, UNITS.get(half or ""))
        position = end


def _spell_in_digits(text: str) -> str:
    text = text.casefold().replace("per cent", "percent")
    text = re.sub(rf"\ba[\s-](?=(?:{'|'.join([*_SCALES, *_PARTS])})\b)", "one ", text)
    text = re.sub(rf"(?<=[a-z])(?<!ty)-(?={'|'.join(_PARTS)})", " ", text)
    parts = _NOT_A_NUMBER_WORD.split(text)
    parts[::2] = [alpha2digit(part, "en", 0) for part in parts[::2]]
    text = re.sub(r"^half\b", "1 half", "".join(parts))
    text = re.sub(rf"(?<=\d)[\s-]({'|'.join(_PARTS)})s?\b", lambda m: f"/{_PARTS[m[1]]}", text)
    return re.sub(r"(?<=\d) and (?=\d/\d)", " ", text)


def _value(match: re.Match[str]) -> Fraction:
    value = Fraction(match["digits"].replace(",", "")) / int(match["denominator"] or 1)
    value = (value + int(match["whole"] or 0)) * Fraction(10) ** int(match["exponent"] or 0)
    value *= _SCALES.get(match["scale"], 1)
    return -value if match["minus"] or match["late_minus"] else value
