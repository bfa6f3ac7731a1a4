"""Checks a value against its schema with the jsonschema library, in a bounded number of steps."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match

from .loader import PATTERNED, Schema, matcher

_MAX_STEPS = 200_000
_MAX_LEVELS = 180  # each takes up to four of Python's thousand frames
_STOCK: Any = Draft202012Validator.VALIDATORS

Errors = Iterator[ValidationError]


@dataclass
class _Work:
    steps: int = 0
    level: int = 0


_work = ContextVar[_Work]("work")


def first_error(value: object, schema: Schema) -> ValidationError | None:
    """Returns the likeliest reason why `value` does not fit, or None if it does."""
    token = _work.set(_Work())
    try:
        return best_match(_Validator(schema).iter_errors(value))
    except RecursionError:
        return ValidationError("it is too deep or too complex to check")
    finally:
        _work.reset(token)


def schemas_of_property(schema: Schema, name: str) -> list[Schema]:
    """Lists the schemas that an object's schema gives a property, by its name or a pattern."""
    patterned = schema.get(PATTERNED, {}).items()
    found = [inner for pattern, inner in patterned if matcher(pattern)(name)]
    return [schema["properties"][name], *found] if name in schema.get("properties", ()) else found


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not matcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _patterned(validator: Any, patterned: dict[str, Schema], value: Any, schema: Schema) -> Errors:
    for pattern, inner in patterned.items():
        for name in filter(matcher(pattern), value if isinstance(value, dict) else ()):
            yield from validator.descend(value[name], inner, path=name)


def _additional(validator: Any, inner: Schema, value: Any, schema: Schema) -> Errors:
    for name in value if isinstance(value, dict) else ():
        if not schemas_of_property(schema, name):
            yield from validator.descend(value[name], inner, path=name)


def _unevaluated(validator: Any, inner: Schema, value: Any, schema: Schema) -> Errors:
    """Runs the stock check, after naming the properties that `PATTERNED` has evaluated."""

    def is_covered(name: str, part: Schema) -> bool:
        fitting = (one for one in part.beside() if validator.evolve(schema=one).is_valid(value))
        is_matched = any(matcher(pattern)(name) for pattern in part.get(PATTERNED, ()))
        return is_matched or any(is_covered(name, one) for one in fitting)

    if isinstance(value, dict):
        covered = {name: True for name in value if is_covered(name, schema)}
        told = Schema(schema, properties=covered | schema.get("properties", {}))
        yield from _STOCK["unevaluatedProperties"](validator, inner, value, told)


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Errors:
    # In floats, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unique(validator: Any, is_wanted: bool, value: Any, schema: Schema) -> Errors:
    """Names the item that is a repeat, where the stock check names the whole array."""

    def has_repeat(count: int) -> bool:
        return any(_STOCK["uniqueItems"](validator, is_wanted, value[:count], schema))

    if isinstance(value, list) and has_repeat(len(value)):
        index = bisect_left(range(len(value) + 1), True, key=has_repeat) - 1
        yield ValidationError(f"{value[index]!r} is there twice (uniqueItems)", path=[index])


def _counted(check: Callable[..., Iterable[ValidationError] | None]) -> Callable[..., Any]:
    def counting(*arguments: Any) -> list[ValidationError]:
        work = _work.get()
        work.steps, work.level = work.steps + 1, work.level + 1
        if work.steps > _MAX_STEPS or work.level > _MAX_LEVELS:
            raise RecursionError
        errors = list(check(*arguments) or ())
        work.level -= 1
        return errors

    return counting


_OWN = {
    "pattern": _pattern,
    PATTERNED: _patterned,
    "additionalProperties": _additional,
    "unevaluatedProperties": _unevaluated,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique,
}
_Validator = validators.extend(
    Draft202012Validator, {name: _counted(check) for name, check in {**_STOCK, **_OWN}.items()}
)
