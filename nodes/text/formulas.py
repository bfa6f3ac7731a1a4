"""Reads a formula as a value, and tells when two values are equal.

Sets, intervals and relations are read here, and single expressions in `expressions`.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import TypeVar

from .numbers import DECIMAL, without_thousands_commas

T = TypeVar("T")
FUNCTIONS = "sqrt|exp|log|ln|sin|cos|tan|sec|csc|cot|arcsin|arccos|arctan|sinh|cosh|tanh"
MAX_NESTING = 6
_NUMBER = re.compile(rf"[-+]?(?:{DECIMAL})")
_FRACTION = re.compile(r"(-?)\\frac ?\{(\d{1,60})\}\{([1-9]\d{0,59})\}")
_NAME = re.compile(r"\\?[A-Za-z]+(?:_\{?\w+\}?)?(?:\([\w, ]+\))?|\((?:[a-z], ?)+[a-z]\)")
_BARE_NAME = re.compile(rf"(?<![\\A-Za-z])({FUNCTIONS}|pi)(?![A-Za-z])")
_FLIPPED = {">": "<", "≥": "≤"}


@dataclass(frozen=True)
class Expression:
    """An expression with variables, or a complex number, known by its values at fixed points."""

    samples: tuple[tuple[Fraction, Fraction] | None, ...]


@dataclass(frozen=True)
class Group:
    """Several values. `kind` is "set", "union", "chain", or the brackets around ordered ones."""

    kind: str
    items: tuple["Value", ...]

    @property
    def is_ordered(self) -> bool:
        return self.kind not in ("set", "union", "chain")


@dataclass(frozen=True)
class Relation:
    """An equation or inequality, as `difference` compared with 0 by `sign`.

    If it is solved, `solution` is the value or the interval that it gives to `name`.
    """

    sign: str
    difference: Expression | None = None
    name: str | None = None
    solution: "Value | None" = None


Value = Fraction | Expression | Group | Relation | str
"""Text stands for a value that is only equal to itself, such as a date or an unreadable formula."""


def same_value(a: Value, b: Value) -> bool:
    """Tells whether two values are equal. `x = 3` is 3, and `x < 3` is its interval."""
    match a, b:
        case Fraction(), Fraction():
            return a == b or _is_rounding(a, b) or _is_rounding(b, a)
        case Expression(), Expression():
            pairs = [(x, y) for x, y in zip(a.samples, b.samples, strict=True) if x and y]
            return bool(pairs) and all(x == y for x, y in pairs)
        case Group(), Group():
            return a.kind == b.kind and same_items(a.items, b.items, same_value, a.is_ordered)
        case Relation(), Relation():
            is_solved = a.name is not None and a.name == b.name
            return (is_solved and _solves(a, b.solution)) or _is_multiple(a, b)
        case Relation(), _:
            return _solves(a, b)
        case _, Relation():
            return _solves(b, a)
    return a == b


def same_items(
    a: Sequence[T], b: Sequence[T], same: Callable[[T, T], bool], is_ordered: bool
) -> bool:
    if is_ordered:
        return len(a) == len(b) and all(map(same, a, b))
    return all(any(same(x, y) for y in b) for x in a) and all(any(same(x, y) for x in a) for y in b)


def value_keys(value: Value) -> list[Hashable]:
    """Returns index keys, of which equal values share at least one."""
    match value:
        case Fraction():
            return [round(value * 997)]  # coarse enough for a number and its rounding
        case Expression():
            return [sample for sample in value.samples if sample]
        case Group():
            return [key for item in value.items for key in value_keys(item)] or [value.kind]
        case Relation():
            solved = [] if value.solution is None else value_keys(value.solution)
            return [*solved, value.sign] if value.difference else solved
    return [value]


def solution_of(value: Value) -> Value:
    """Gives the 3 of `x = 3`, and any other value as it is."""
    return value.solution if isinstance(value, Relation) and value.solution is not None else value


def _solves(relation: Relation, value: Value | None) -> bool:
    return (
        relation.solution is not None and value is not None and same_value(relation.solution, value)
    )


def _is_multiple(a: Relation, b: Relation) -> bool:
    """Both sides of a relation may be scaled: those of an inequality by a positive number."""
    if a.sign != b.sign or not (a.difference and b.difference):
        return False
    samples = zip(a.difference.samples, b.difference.samples, strict=True)
    parts = [pair for x, y in samples if x and y for pair in zip(x, y, strict=True) if any(pair)]
    if len(parts) < 2 or not all(x and y for x, y in parts):
        return False
    first, *others = (x / y for x, y in parts)
    is_constant = all(abs(other / first - 1) * 10**40 < 1 for other in others)
    return is_constant and (first > 0 or a.sign in "=≠")


def _is_rounding(decimal: Fraction, exact: Fraction) -> bool:
    """A third is 0.333333 but not 0.333, and two decimals are never equal by rounding."""
    error = abs(decimal - exact)
    is_near = error * 10**6 < 1 and error * 10**5 < abs(exact)
    return is_near and _is_decimal(decimal) and decimal.denominator > 1 and not _is_decimal(exact)


def _is_decimal(number: Fraction) -> bool:
    return 10**60 % number.denominator == 0


@lru_cache(maxsize=4096)
def read_formula(text: str) -> Value:
    """Reads a formula. One that is unreadable, or past the limits, stays text."""
    try:
        return _read(_BARE_NAME.sub(r"\\\1 ", text).replace("°", ""), 0)
    except ValueError:
        text = text.replace('"', "'")
        return re.sub(r"\s|(?<=[\^_])\{(\w+)\}", lambda match: match[1] or "", text)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Splits text where the pattern matches outside all brackets, and keeps the separators."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"(?P<open>[(\[{{])|(?P<close>[)\]}}])|{separator}", text):
        if match.lastgroup:
            depth = depth + 1 if match["open"] else max(depth - 1, 0)
        elif not depth:
            parts += [text[start : match.start()], match[0]]
            start = match.end()
    return [*parts, text[start:]]


def _read(text: str, depth: int) -> Value:
    text = text.strip()
    if not text or depth > MAX_NESTING:
        raise ValueError("The formula is blank, or nested too deeply.")
    if len(parts := split_outside_brackets(text, "[=≈≠<>≤≥∈]")) > 1:
        return _relation([side.strip() for side in parts[::2]], parts[1::2], depth + 1)
    if len(parts := split_outside_brackets(text, "\u222a")) > 1:
        return Group("union", tuple(_read(part, depth + 1) for part in parts[::2]))
    if text in ("∅", "{}", r"\{\}"):
        return Group("set", ())
    if group := _bracketed(text, depth + 1):
        return group
    if text.count("±") == 1:
        return Group("set", tuple(_scalar(text.replace("±", sign)) for sign in "+-"))
    return _scalar(text)


def _bracketed(text: str, depth: int) -> Group | None:
    match = re.fullmatch(r"(\\?\{|[(\[])(.*?)\\?([)\]}])", text)
    # In "(a)(b)" the first bracket closes before the end.
    if not match or len(split_outside_brackets(text, r"(?<=[)\]}])(?=.)|(?<=[)\]}])$")) != 3:
        return None
    is_spaced = ", " in match[2] and re.search(r"\d,\d{3}\b", match[2])
    parts = split_outside_brackets(match[2], ", |;" if is_spaced else "[,;]")[::2]
    if len(parts) == 1 and match[1] != r"\{":
        return None
    items = [_read(part, depth) for part in parts]
    if match[3] != "}":
        return Group(match[1] + match[3], tuple(items))
    members = (
        item.items if isinstance(item, Group) and "±" in part else [item]
        for part, item in zip(parts, items, strict=True)
    )
    return Group("set", tuple(member for some in members for member in some))


def _relation(sides: list[str], signs: list[str], depth: int) -> Value:
    if signs[-1] == "≈" and (len(signs) > 1 or not _NAME.fullmatch(sides[0])):
        # An exact value outranks its approximation.
        return _relation(sides[:-1], signs[:-1], depth) if signs[1:] else _read(sides[0], depth)
    if set(signs) <= set("=≈∈"):
        return _equation(sides[0], sides[-1], depth)
    if set(signs) <= _FLIPPED.keys():
        sides, signs = sides[::-1], [_FLIPPED[sign] for sign in reversed(signs)]
    links = [
        Relation(sign, _difference(left, right))
        for sign, (left, right) in zip(signs, pairwise(sides), strict=True)
    ]
    name, interval = _interval(sides, signs) if set(signs) <= set("<≤") else (None, None)
    if len(links) == 1:
        return Relation(signs[0], links[0].difference, name, interval)
    return Relation("∈", None, name, interval) if name else Group("chain", tuple(links))


def _equation(left: str, right: str, depth: int) -> Value:
    if _NAME.fullmatch(right) and _NUMBER.fullmatch(left):
        left, right = right, left
    if _NAME.fullmatch(left):
        value = _read(right, depth)
        is_curve = isinstance(value, Expression) and len(set(value.samples)) > 1
        difference = _difference(left, right) if is_curve else None
        return Relation("=", difference, left.replace(" ", ""), value)
    if re.search(r"(?<![\\A-Za-z])[A-Za-z]", f"{left} {right}"):
        return Relation("=", _difference(left, right))
    # A calculation stands for its stated result, even a wrong one.
    return _read(left if _NUMBER.fullmatch(left) and not _NUMBER.fullmatch(right) else right, depth)


def _interval(sides: list[str], signs: list[str]) -> tuple[str | None, Group | None]:
    """Solves `a < x`, `x < b` and `a < x < b`."""
    if len(sides) == 2:
        is_upper = _is_variable(sides[0])
        sides = ["-∞", *sides] if is_upper else [*sides, "∞"]
        signs = ["<", *signs] if is_upper else [*signs, "<"]
    if len(sides) != 3 or not _is_variable(sides[1]):
        return None, None
    ends = _scalar(sides[0]), _scalar(sides[2])
    return sides[1], Group("[("[signs[0] == "<"] + "])"[signs[1] == "<"], ends)


def _is_variable(text: str) -> bool:
    return bool(re.fullmatch(r"[a-zA-Z]|\\(?!pi)[a-z]+", text))


def _difference(left: str, right: str) -> Expression:
    value = _scalar(f"{left}-({right})")
    if not isinstance(value, Expression):
        raise ValueError("The relation has no variable.")
    return value


def _scalar(text: str) -> Value:
    text = without_thousands_commas(text).strip()
    if re.fullmatch(r"[-+]? ?∞", text):
        return "-∞" if "-" in text else "∞"
    if _NUMBER.fullmatch(text):
        return Fraction(text)
    if match := _FRACTION.fullmatch(text):
        return Fraction(int(match[1] + match[2]), int(match[3]))
    from .expressions import sample

    samples = sample(text)
    first, *others = filter(None, samples)
    is_constant = bool(others) and all(other == first for other in others)
    return first[0] if is_constant and not first[1] else Expression(samples)
