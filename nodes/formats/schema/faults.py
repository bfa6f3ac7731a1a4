"""Locates the values in a JSON text, and the one that fails its schema."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ....llm_backends.templates.notations import Path, Spans
from .loader import Schema
from .validator import first_error

_decode = json.JSONDecoder().raw_decode
_GAP = re.compile(r"[\s,:]*")


@dataclass(frozen=True)
class Fault:
    """Why a text is not valid. A valid one must differ from it between `start` and `end`."""

    message: str
    start: int
    end: int


def as_json(value: object) -> str:
    """Returns a value as JSON, or "" if it contains infinity, NaN or a lone surrogate."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except ValueError:
        return ""


def read_json(text: str, start: int = 0) -> tuple[Any, Spans]:
    """Returns the JSON value at `start`, and the span of it and of each value inside it."""
    value, end = _decode(text, start := _after_gap(text, start))
    inner = {path: (first, last) for path, _, first, last in _places(text, start, end)}
    return value, {(): (start, end), **inner}


@lru_cache(maxsize=256)
def find_fault(text: str, start: int, schema: Schema) -> Fault | None:
    """Validates the JSON value that begins at `start` in `text`."""
    try:
        value, end = _decode(text, start := _after_gap(text, start))
        inner = list(_places(text, start, end))
    except (ValueError, RecursionError):
        return Fault("it is not JSON that can be read", start, len(text))
    spans: Spans = {(): (start, end)}
    for path, before, first, last in inner:
        if path in spans:
            return Fault(f"{field_name(path)} is given twice", before, first)
        # An item's span includes its comma, since the fix may be to end the array there.
        spans[path] = (before if isinstance(path[-1], int) else first, last)
    return fault_in(value, schema, spans)


def fault_in(value: object, schema: Schema, spans: Spans) -> Fault | None:
    """Validates a value that has been parsed already."""
    if not as_json(value):
        return Fault("it holds an infinite number or half a character", *spans[()])
    if error := first_error(value, schema):
        path = tuple(error.absolute_path)
        return Fault(f"at {field_name(path)}, {error.message:.300}", *spans[path])
    return None


def _places(
    text: str, start: int, end: int, path: Path = ()
) -> Iterator[tuple[Path, int, int, int]]:
    """Yields for each inner value its path, the end of what precedes it, its start and its end."""
    before, index = start + 1, 0
    while text[start] in "[{" and (first := _after_gap(text, before)) < end - 1:
        key = index
        if text[start] == "{":
            key, first = _decode(text, first)
            first = _after_gap(text, first)
        _, last = _decode(text, first)
        yield (*path, key), before, first, last
        yield from _places(text, first, last, (*path, key))
        before, index = last, index + 1


def _after_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def pointer_to(path: Path) -> str:
    """Spells a path as a JSON Pointer."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def field_name(path: Path) -> str:
    return pointer_to(path) or "the top level"
