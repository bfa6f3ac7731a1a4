"""Scores an object against a labelled one, field by field."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import regex

from ..nodes.formats.schema.faults import Path, pointer_to
from ..nodes.text.dates import DATE, TIME, read_date
from ..nodes.text.numbers import NUMBER, read_number
from ..nodes.voting.selector.values import kind_of

# A currency may touch only a number with cents, since "RM5" may be an id.
_BEFORE = r"\p{Sc}\s*|\p{L}{1,3}\.?(?:\s+|(?=[\d,]+[.,]\d\d\b))|"
_AMOUNT = regex.compile(rf"({_BEFORE})({NUMBER.pattern})(\s*[\p{{Sc}}%]|\s+\p{{L}}{{1,3}}|)")
_DATE_AND_TIME = regex.compile(rf"({DATE.pattern})([ ,T]+{TIME.pattern} ?(?i:[ap]m)?)?")


def fields(answer: str, golds: Sequence[str]) -> float:
    """Scores the share of a labelled object's values that the answer has."""
    marks = [marks_of(answer, gold) for gold in golds]
    return max(sum(one.values()) / len(one) if one else 0.0 for one in marks)


def marks_of(answer: str, gold: str) -> dict[str, bool]:
    """Returns whether each field is right, by JSON pointer. A list's extra item is wrong."""
    found, wanted = values_in(answer), values_in(gold)
    filled = {pointer[:i] for pointer in found for i, sign in enumerate(pointer) if sign == "/"}
    marks = {
        pointer: bool(found) and pointer not in filled and is_same(found.get(pointer), value)
        for pointer, value in wanted.items()
    }
    kinds = set(map(kind_of, wanted))
    return marks | {p: False for p in found if p not in wanted and kind_of(p) in kinds}


def values_in(text: str) -> dict[str, Any]:
    """Returns the single values of a JSON text by pointer; none if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return dict(_leaves(json.loads(text), ()))
    return {}


def is_same(found: object, gold: object) -> bool:
    """Compares without case, spaces and punctuation; amounts and dates also by their value."""
    given, wanted = ("" if one is None else str(one).strip() for one in (found, gold))
    ours, theirs = _AMOUNT.fullmatch(given), _AMOUNT.fullmatch(wanted)
    if ours and theirs:
        signs = {(one[1] + one[3]).strip().casefold() for one in (ours, theirs)} - {""}
        return len(signs) < 2 and _amount(found, ours[2]) == _amount(gold, theirs[2])
    ours, theirs = _DATE_AND_TIME.fullmatch(given), _DATE_AND_TIME.fullmatch(wanted)
    if ours and theirs and not (ours[2] and theirs[2]):
        # If both are ambiguous, as 1/2/2020 and 2/1/2020 are, they may be different days.
        days = read_date(ours[1]), read_date(theirs[1])
        is_one_day = bool(days[0] & days[1]) and min(map(len, days)) == 1
        return is_one_day or _plain(ours[1]) == _plain(theirs[1])
    return _plain(given) == _plain(wanted)


def _plain(text: str) -> list[str]:
    """Drops case, spaces and punctuation, but keeps "1-23" apart from "12-3"."""
    marked = regex.sub(r"(?<=\d)[-./:](?=\d)", "|", text.casefold())
    return regex.findall(r"[^\W_]|\p{S}|(?<=\w)[-#]$", marked)


def _amount(value: object, written: str) -> Decimal | str:
    is_number = type(value) in (int, float)
    if regex.match(r"0\d", written):  # a leading zero makes it a code
        return written
    return Decimal(str(value)) if is_number else next(iter(read_number(written)), written)


def _leaves(value: object, path: Path) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, step))
    else:
        yield pointer_to(path), None if isinstance(value, dict | list) else value
