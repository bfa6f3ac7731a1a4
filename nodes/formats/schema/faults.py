"""Finds the place in a JSON text at which it fails its schema."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from ....llm_backends.templates.notations import Path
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
    """Writes a value as JSON; blank if it holds an infinite number or half a character."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except ValueError:
        return ""


@lru_cache(maxsize=256)
def find_fault(text: str, start: int, schema: Schema) -> Fault | None:
    """Checks the JSON value that begins at `start` in `text`."""
    try:
        start = after_gap(text, start)
        value, end = _decode(text, start)
        inner = list(places(text, start, end))
    except (ValueError, RecursionError):
        return Fault("it is not JSON that can be read", start, len(text))
    spans: dict[Path, tuple[int, int]] = {(): (start, end)}
    for path, before, first, last in inner:
        if path in spans:
            return Fault(f"{_named(path)} is given twice", before, first)
        # An array may end before a bad item, but an object is not to lose a property.
        spans[path] = (before if isinstance(path[-1], int) else first, last)
    return fault_in(value, schema, spans)


def fault_in(value: object, schema: Schema, spans: Mapping[Path, tuple[int, int]]) -> Fault | None:
    """Checks a value that has been read from the places in `spans`."""
    if not as_json(value):
        return Fault("it holds an infinite number or half a character", *spans[()])
    if error := first_error(value, schema):
        path = tuple(error.absolute_path)
        return Fault(f"at {_named(path)}, {error.message:.300}", *spans[path])
    return None


def places(
    text: str, start: int, end: int, path: Path = ()
) -> Iterator[tuple[Path, int, int, int]]:
    """Yields for each inner value its path, the end of what precedes it, its start and its end."""
    before, index = start + 1, 0
    while text[start] in "[{" and (first := after_gap(text, before)) < end - 1:
        key = index
        if text[start] == "{":
            key, first = _decode(text, first)
            first = after_gap(text, first)
        _, last = _decode(text, first)
        yield (*path, key), before, first, last
        yield from places(text, first, last, (*path, key))
        before, index = last, index + 1


def after_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def pointer_to(path: Path) -> str:
    """Spells a path as a JSON Pointer."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _named(path: Path) -> str:
    return pointer_to(path) or "the top level"
