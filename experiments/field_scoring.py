"""Scores an object against a labelled one, field by field."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import regex

from ..nodes.answers.quoting.spelling import DATE, NUMBER, TIME, bare, dates_spelt, numbers_spelt
from ..nodes.answers.schemas.faults import Path, pointer_to

_SIGN = r"\s*(?:\p{Sc}|\p{L}{1,3}\.?|%)?\s*"
_AMOUNT = regex.compile(rf"({_SIGN})({NUMBER.pattern})({_SIGN})")
_DATE_AND_TIME = regex.compile(rf"({DATE.pattern})(?:[ ,T]+{TIME.pattern} ?(?i:[ap]m)?)?")


def fields(answer: str, golds: Sequence[str]) -> float:
    """Scores the share of a labelled object's values that the answer has."""
    marks = [marks_of(answer, gold) for gold in golds]
    return max(sum(one.values()) / len(one) if one else 0.0 for one in marks)


def marks_of(answer: str, gold: str) -> dict[str, bool]:
    """Says for each labelled pointer whether it is right. An item too many is wrong too."""
    found, wanted = values_in(answer), values_in(gold)
    marks = {pointer: is_same(found.get(pointer), value) for pointer, value in wanted.items()}
    kinds = set(map(kind_of, wanted))
    return marks | {p: False for p in found if p not in wanted and kind_of(p) in kinds}


def values_in(text: str) -> dict[str, Any]:
    """Returns the single values of a JSON text by pointer; none if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return dict(_leaves(json.loads(text), ()))
    return {}


def kind_of(pointer: str) -> str:
    """Names a field the same in all items of its list."""
    return regex.sub(r"/\d+(?=/|$)", "/*", pointer)


def is_same(found: object, gold: object) -> bool:
    """Compares without case, spaces and punctuation; amounts and dates also by their value."""
    given, wanted = ("" if one is None else str(one).strip() for one in (found, gold))
    ours, theirs = _AMOUNT.fullmatch(given), _AMOUNT.fullmatch(wanted)
    is_number = any(type(one) in (int, float) for one in (found, gold))
    # Letters beside a whole number may be a part of an id.
    if (
        ours
        and theirs
        and (is_number or any(regex.search(r"\d[.,]\d", t) for t in (given, wanted)))
    ):
        signs = {(one[1] + one[3]).strip().casefold() for one in (ours, theirs)} - {""}
        return len(signs) < 2 and _amount(found, ours[2]) == _amount(gold, theirs[2])
    day = _DATE_AND_TIME.fullmatch(given)
    if day and DATE.fullmatch(wanted) and bare(day[1]) != bare(wanted):
        # Two spellings that leave the order of day and month open may be two days.
        days = dates_spelt(day[1]), dates_spelt(wanted)
        return bool(days[0] & days[1]) and min(map(len, days)) == 1
    return bare(day[1] if day and DATE.fullmatch(wanted) else given) == bare(wanted)


def _amount(value: object, spelt: str) -> Decimal | str:
    is_number = type(value) in (int, float)
    return Decimal(str(value)) if is_number else next(iter(numbers_spelt(spelt)), spelt)


def _leaves(value: object, path: Path) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, step))
    else:
        yield pointer_to(path), value
