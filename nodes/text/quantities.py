"""Finds the values in an answer: numbers with their units, dates, and formulas among words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from text_to_num import alpha2digit

from . import english
from .dates import find_dates
from .english import DENOMINATORS, SCALES
from .formulas import (
    FUNCTIONS,
    Value,
    read_formula,
    same_value,
    solution_of,
    split_outside_brackets,
)
from .numbers import DECIMAL
from .units import UNIT_PATTERN, UNITS, Unit, unit_at

_MAX_FORMULA_TEXT = 1000
"""In a longer text, formulas are read as their numbers and signs."""

_SCALE, _PART = "|".join(SCALES), "|".join(DENOMINATORS)
_NUMBER = re.compile(
    rf"""
    (?P<code>[a-z](?<![a-z][a-z])(?<!\dx)[a-z]{{0,20}}\d\w*)  # such as "h2o", which holds no number
    |(?P<minus>(?<![\w)%])-|^-\s|\b(?:minus|negative)\s)?(?:(?<![\w)+])\+)?
    (?:(?P<currency>[$€£¥₹])\s?(?P<late_minus>-)?)?
    (?:(?P<whole>\d{{1,60}})\s(?=\d{{1,60}}/\d))?
    (?P<digits>{DECIMAL})
    (?:e(?P<exponent>[-+]?\d{{1,2}})\b|\s?/\s?(?P<denominator>[1-9]\d{{0,59}})|{english.ORDINAL}\b)?
    (?:\s(?P<scale>{_SCALE})\b)?
    """,
    re.VERBOSE,
)
_ORDINAL_PARTS = "|".join(part for part in DENOMINATORS if part.endswith(("th", "rd")))
# Words that the converter would take for numbers where they are none, or are read here instead.
_NOT_A_NUMBER_WORD = re.compile(
    rf"((?<=\d\s)(?:{_SCALE})\b|{english.PRONOUN_ONE}"
    rf"|(?<!ty[ -])\bseconds?\b|\bseconds\b|\b(?:{_ORDINAL_PARTS})s\b"
    rf"|(?<=\bone\s)(?:{_ORDINAL_PARTS})\b)"
)
_FUNCTION = rf"(?:{FUNCTIONS})"
_OPERATOR = r"[-+*/^=<>≤≥≠≈±_]"
# Sorts letters into surely mathematics, surely a word, and those for `_are_variables` to decide.
_TOKEN = re.compile(
    rf"""
    (?P<math>\\[A-Za-z]+|_\{{\w+\}}|(?<=\d)[eE][-+]?\d|pi\b
        |(?<!\d\ ){_FUNCTION}(?=[(^_{{\d]|\ (?:[\d\\(]|[b-z]\b))|{_FUNCTION}(?=\())
    |(?P<word>(?<=[\d}})])\ (?i:{UNIT_PATTERN.replace(" ", "[ ]")})(?!\ ?(?:[-+*^=(\\]|/\ ?\d))
        |(?<=\d)\ ?x(?=\ ?\d)|\b[aAI](?=\ (?:\d|[a-z]{{3}}))|[^\W\d_]+(?:(?:'\w|\d)[^\W_]*)+
        |[^\W\d_](?:\.[^\W\d_]\b)+|[^\W\d_]-(?=[a-z]{{3}})|[^\W\d_A-Za-z]+)
    |(?P<letters>[A-Za-z][^\W\d_]+)
    """,
    re.VERBOSE,
)
_BEFORE_VARIABLES = re.compile(rf"(?:(?:(?!-){_OPERATOR}|[\d{{}}]|\\[a-z]+|\W-|^-) ?|\d-)$")
_AFTER_VARIABLES = re.compile(rf" ?(?:(?!-){_OPERATOR}|[}}\\]|-(?![a-z]{{3}}))")
_BREAK = r"(?<!\d),|,(?!\d{3}\b)|[;?]|[.:](?= |$)|(?<=[\d%]) (?=\()"
# A number with its unit, a range or a ratio is no formula.
_PLAIN_NUMBER = re.compile(
    rf"[-+]?[$€£¥₹]?-?(?:\d+ )?[\d,.]+(?:e[-+]?\d\d?|/\d+| / \d+)?(?i: ?{UNIT_PATTERN})?"
    r"|[\d.,%$]+(?: ?[-:] ?[\d.,%$]+)+"
)
_SIGN_OF_A_FORMULA = re.compile(
    rf"[\\^∞∅±]|[\w)\]}}|!] ?(?:{_OPERATOR}|∈) ?-?[\w(\[{{|.]|^[-+] ?[a-z(]|\bpi\b|{_FUNCTION}"
    r"|\d(?:[A-Za-z(!]| [b-z]\b)|\)\(|\|.+\||^[(\[{].+,.+[)\]}]$"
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
        """The values that it may have without its unit: for 50%, both 50 and 0.5."""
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
        for first, last in _find_formulas(before) if len(text) <= _MAX_FORMULA_TEXT else ():
            yield position + first, position + last, Quantity(read_formula(before[first:last]))
        if date:
            # "3 pm" answers a question whose answer is 3.
            value = Fraction(date.removesuffix(":00")) if date.endswith(":00") else date
            yield start, end, Quantity(value, UNITS.get(half or ""))
        position = end


def _spell_in_digits(text: str) -> str:
    text = text.casefold().replace("per cent", "percent")
    text = re.sub(rf"\ba[\s-](?=(?:{_SCALE}|{_PART})\b)", "one ", text)
    text = re.sub(rf"(?<=[a-z])(?<!ty)-(?={_PART})", " ", text)
    parts = _NOT_A_NUMBER_WORD.split(text)
    parts[::2] = [alpha2digit(part, "en", 0) for part in parts[::2]]
    text = re.sub(r"^half\b", "1 half", "".join(parts))
    text = re.sub(rf"(?<=\d)[\s-]({_PART})s?\b", lambda m: f"/{DENOMINATORS[m[1]]}", text)
    return re.sub(r"(?<=\d) and (?=\d/\d)", " ", text)


def _value(match: re.Match[str]) -> Fraction:
    value = Fraction(match["digits"].replace(",", "")) / int(match["denominator"] or 1)
    value = (value + int(match["whole"] or 0)) * Fraction(10) ** int(match["exponent"] or 0)
    value *= SCALES.get(match["scale"], 1)
    return -value if match["minus"] or match["late_minus"] else value


def _find_formulas(text: str) -> Iterator[tuple[int, int]]:
    """Gives the start and end of each formula. Commas and words separate formulas."""
    for start, end in _between_words(text):
        for index, part in enumerate(split_outside_brackets(text[start:end], _BREAK)):
            formula = _trimmed(part)
            is_formula = _SIGN_OF_A_FORMULA.search(formula) and not _PLAIN_NUMBER.fullmatch(formula)
            if is_formula and index % 2 == 0:  # the odd parts are the separators
                offset = start + part.index(formula)
                yield offset, offset + len(formula)
            start += len(part)


def _between_words(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for token in _TOKEN.finditer(text):
        if token["word"] or (token["letters"] and not _are_variables(token)):
            yield start, token.start()
            start = token.end()
    yield start, len(text)


def _are_variables(token: re.Match[str]) -> bool:
    """Tells whether letters are a product of variables, as in `2xy` or `ab + c`."""
    letters, text = token[0], token.string
    if len(letters) > 3 or letters.lower() in english.SHORT_WORDS:
        return False
    before, after = text[max(token.start() - 12, 0) : token.start()], text[token.end() :][:6]
    if letters.lower() in UNITS or letters.isupper() or re.search(r"\d $", before):
        return after.startswith("^") and letters.lower() not in UNITS
    return bool(_BEFORE_VARIABLES.search(before) or _AFTER_VARIABLES.match(after))


def _trimmed(part: str) -> str:
    """Removes the quotes and currency signs around a formula, and a stray closing bracket."""
    part = part.lstrip(" \"'$€£=≈*/)]<>≤≥").rstrip(" \"'%°+-*/([")
    excess = sum((c in "([") - (c in ")]") for c in part)
    return part.removesuffix(")") if excess < 0 else part
