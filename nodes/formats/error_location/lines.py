"""Reads a line, and perhaps its columns, from a traceback or a compiler's message."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ...text.extraction import Span

_FRAME = re.compile(
    r'^[ |]*File ".*", line (?P<line>\d{1,9})(?:, in (?P<scope>.+))?\n?'
    r"(?P<source>(?:[ |]{4}.*\n?)*)",
    re.MULTILINE,
)
_NUMBERED = re.compile(
    # "line 2, column 5", "main.c:2:5", "main.ts(2,5)", and the repr of a SyntaxError.
    r"(?:\bline:? |\w\.\w+[:(]|\('[^'\n]*', )(?P<line>\d{1,9})"
    r"(?:(?:[:,] ?|,? (?:col|column|offset):? )(?P<column>\d{1,9}))?",
    re.IGNORECASE,
)
_MARKS = re.compile(r"[ |]*([~^]+) *")
_WORD = re.compile(r"\w+|\S")


@dataclass(frozen=True)
class Place:
    """A line of the answer, counted from 0."""

    line: int
    columns: Span | None = None


def line_named(message: str, answer: str) -> Place | None:
    """Returns the innermost place in the answer that the message shows or numbers."""
    lines = answer.split("\n")
    for frame in reversed([*_FRAME.finditer(message)]):
        number = int(frame["line"]) - 1
        # A checker may put code before the answer, so a line's text outweighs its number.
        if frame["source"].strip():
            if shown := next(_shown(frame["source"], lines, number), None):
                return shown
        elif 0 <= number < len(lines) and frame["scope"] in _scopes(answer, number + 1):
            return Place(number)
    message = without_frames(message)
    found = next((f for f in _NUMBERED.finditer(message) if 0 < int(f["line"]) <= len(lines)), None)
    number = int(found["line"]) - 1 if found else 0
    if marked := next((p for p in _shown(message, lines, number) if p.columns), None):
        return marked
    if found and found["column"]:
        return Place(
            number, _widened(lines[number], int(found["column"]) - 1, int(found["column"]))
        )
    return Place(number) if found else None


def without_frames(message: str) -> str:
    return _FRAME.sub("", message).replace("Traceback (most recent call last):\n", "")


def _shown(message: str, lines: list[str], near: int) -> Iterator[Place]:
    """Yields the lines that the message copies out, with any columns that it marks below them."""
    rows = message.split("\n")
    nearest_first = sorted(range(len(lines)), key=lambda index: abs(index - near))
    for row, below in zip(rows, [*rows[1:], ""], strict=True):
        # A margin such as "LINE 1: " or " 12 | " may come first.
        copied = re.sub(r"^(?:\w*+(?: ++\d++)?(?<=\d) *+[:|]|[ |>]*)", "", row).strip()
        index = next((i for i in nearest_first if copied and lines[i].strip() == copied), None)
        if index is not None:
            marks, shift = _MARKS.fullmatch(below), lines[index].find(copied) - row.rfind(copied)
            columns = marks and _widened(lines[index], marks.start(1) + shift, marks.end(1) + shift)
            yield Place(index, columns)


def _widened(line: str, start: int, end: int) -> Span | None:
    """Widens columns to whole words. A mark past the line's end blames its last word."""
    words = [word.span() for word in _WORD.finditer(line)]
    before = [word for word in words if word[0] < end]
    inside = [word for word in before if word[1] > start] or before[-1:]
    return (inside[0][0], inside[-1][1]) if inside else None


def _scopes(code: str, line: int) -> set[str | None]:
    """Lists the names that a frame at this line could have. One of the tests' own has another."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, kinds))
        names = {node.name for node in nodes if node.lineno <= line <= (node.end_lineno or 0)}
        return {None, *(names or {"<module>"})}
    return {None}
