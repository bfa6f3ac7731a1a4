"""Reads a tool's result as records, such as the orders in a list."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_BETWEEN_FIELDS = re.compile(r"\s*(?:[,;|()\t]|: | - |\.?$)\s*")


class Record(NamedTuple):
    kind: tuple[str, ...]
    """The keys that lead to it. Records of one kind are alternatives to each other."""
    own: dict[str, object]
    """The values that a call could take from it, by their keys."""
    described: list[object]
    """Those, and the values of anything inside it."""
    is_listed: bool


def records_in(result: str) -> list[Record]:
    """Reads JSON or a Python literal. In any other text, each line is a record."""
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return list(_records(read(result), (), is_listed=False))
    return list(filter(None, map(_of_line, result.splitlines())))


def _records(value: object, kind: tuple[str, ...], *, is_listed: bool) -> Iterator[Record]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _records(item, kind, is_listed=True)
    elif isinstance(value, dict):
        own = {str(k): one for k, one in value.items() if not isinstance(one, dict | list | tuple)}
        inner = [
            record
            for key, one in value.items()
            if str(key) not in own
            for record in _records(one, (*kind, str(key)), is_listed=is_listed)
        ]
        described = [*own.values(), *(one for record in inner for one in record.own.values())]
        yield Record(kind, own, described, is_listed)
        yield from inner
    else:
        yield Record(kind, {"": value}, [value], is_listed)


def _of_line(line: str) -> Record | None:
    """Returns None for a line with two ids of one shape, since it may hold several records."""
    ids = {word for word in re.findall(r"[\w@.-]*\w", line) if re.search(r"\d|@", word)}
    if len({"@" if "@" in one else re.sub(r"\d+", "9", one) for one in ids}) < len(ids):
        return None
    fields = [field for field in _BETWEEN_FIELDS.split(line) if field]
    own: dict[str, object] = {one: one for one in [*fields, *sorted(ids), *line.split()]}
    return Record((), own, [*fields], is_listed=True)
