"""The kinds of value, and when two are equal: numbers, expressions, groups and relations."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

T = TypeVar("T")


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
