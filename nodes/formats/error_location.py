"""Finds the part of an answer that a checker's message points at: a field, a line or a name."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..text import Span
from .schema.faults import Path, pointer_to, read_json

# Errors put their cause at one end or the other, and a test runner's log can be very long.
_MAX_CHARACTERS_AT_EACH_END = 4000

_BETWEEN_STEPS = r"""[./\[\]'", ]{1,4}"""
_ROOT = r"""(?:(?<![\w/:.\]])(?:/|\$?\.|\(['"])|(?<!\])\[['"])"""
_ARGUMENTS = ("args", "arguments", "parameters")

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

_QUOTED = re.compile(
    r"""(?<!\w)(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`)|[“«「]([^“«「”»」\n]+)[”»」]"""
)
_AFTER_A_COLON = re.compile(r": ([^:\n]{1,200}?)(?:\(\))?\.?$", re.MULTILINE)
# A name with arguments is skipped: that is a test calling it, and not a complaint about it.
_NAME = re.compile(r"(?<![\w.])[^\W\d][\w.]*+(?!\([^)])(?:\(\))?")
_LOOKS_LIKE_CODE = re.compile(r"[_\d(]|\.\w|[a-z][A-Z]")


class _Place(NamedTuple):
    """A line of the answer, counted from 0."""

    line: int
    columns: Span | None = None


def spans_pointed_at(message: str, text: str, answer: str) -> list[Span]:
    """Returns the spans of `text`, which holds `answer`, that `message` names, earliest first."""
    if len(message) > 2 * (most := _MAX_CHARACTERS_AT_EACH_END):
        message = f"{message[:most]}\n{message[-most:]}"
    if _is_json(answer) and (fields := _fields_named(message, text, answer)):
        return fields
    words = _without_frames(message)
    if not (starts := _line_starts(text, answer)):
        return _names_quoted(words, text, (0, len(text)))
    if not (place := _line_named(message, answer)):
        return _names_quoted(words, text, (starts[0], starts[-1]))
    first, last = place.columns or (0, len(answer.split("\n")[place.line]))
    span = starts[place.line] + first, starts[place.line] + last
    return _names_quoted(words, text, span) or [span]


def _line_starts(text: str, answer: str) -> list[int]:
    """Returns where each line of the answer starts, then its end. Empty if a line is missing."""
    starts, place = [], max(0, text.rfind(answer))
    for line in answer.split("\n"):
        if (found := text.find(line, place)) < 0:
            return []
        starts.append(found)
        place = found + len(line)
    return [*starts, place]


def _is_json(answer: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(answer), dict | list)
    return False


def _fields_named(message: str, text: str, answer: str) -> list[Span]:
    """Returns the values whose path is spelt out, or else those that are mentioned most."""
    fields = dict(_fields(text, are_calls=answer.startswith('[{"name": ')))
    spelt = {path: _steps_spelt(path, message) for path in fields}
    # A pointer to a value also spells the paths of those around it.
    outer = {path[:i] for path, steps in spelt.items() if steps for i in range(len(path))}
    exact = [path for path, steps in spelt.items() if steps and path not in outer]
    whole_paths = [path for path in exact if spelt[path] == len(path)]
    if exact:
        return sorted(fields[path] for path in whole_paths or exact)
    counts = {
        span: _mentions(path[-1], text[slice(*span)], message) for path, span in fields.items()
    }
    most = max(counts.values(), default=0)
    return sorted(span for span, count in counts.items() if count == most > 0)


def _fields(text: str, *, are_calls: bool) -> Iterator[tuple[Path, Span]]:
    """Yields each value's path and span. Separate calls are numbered as if in one list."""
    end = count = 0
    for opening in re.finditer(r"[\[{]", text):
        if opening.start() < end:
            continue
        with suppress(ValueError, RecursionError):  # a bracket among words, or in a marker
            value, spans = read_json(text, opening.start())
            _, end = spans.pop(())
            root, count = (count,) if are_calls and isinstance(value, dict) else (), count + 1
            yield from ((root + path, span) for path, span in spans.items())


def _steps_spelt(path: Path, message: str) -> int:
    """Counts how many of a path's last steps the message gives in any path notation."""
    steps = [_step(step) for step in path]
    for count in range(len(path), 0, -1):
        spelt = _BETWEEN_STEPS.join(steps[-count:])
        # Pydantic gives a path a line of its own, and a pointer or a JSONPath has a sign before it.
        alone = rf"^ *{spelt}(?:$|:)|{_ROOT}{spelt}(?!\w)"
        if re.search(rf"(?<!\w){spelt}(?!\w)" if count > 1 else alone, message, re.MULTILINE):
            return count
    return 0


def _step(step: str | int) -> str:
    spellings = {str(step), pointer_to((step,))[1:]}
    return f"(?:{'|'.join(map(re.escape, _ARGUMENTS if step in _ARGUMENTS else spellings))})"


def _mentions(key: str | int, spelling: str, message: str) -> int:
    value = json.loads(spelling)
    shown = "" if isinstance(value, dict | list) else value if isinstance(value, str) else spelling
    by_key = re.findall(f"{_whole(key)}(?!=)", message) if key and isinstance(key, str) else []
    return len(by_key) + 2 * len(re.findall(_whole(shown), message) if shown.strip() else [])


def _line_named(message: str, answer: str) -> _Place | None:
    """Returns the innermost place in the answer that the message shows or numbers."""
    lines = answer.split("\n")
    for frame in reversed([*_FRAME.finditer(message)]):
        number = int(frame["line"]) - 1
        # A checker may put code before the answer, so a line's text outweighs its number.
        if frame["source"].strip():
            if shown := next(_shown(frame["source"], lines, number), None):
                return shown
        elif 0 <= number < len(lines) and frame["scope"] in _scopes(answer, number + 1):
            return _Place(number)
    message = _without_frames(message)
    found = next((f for f in _NUMBERED.finditer(message) if 0 < int(f["line"]) <= len(lines)), None)
    number = int(found["line"]) - 1 if found else 0
    if marked := next((p for p in _shown(message, lines, number) if p.columns), None):
        return marked
    if found and found["column"]:
        column = int(found["column"])
        return _Place(number, _widened(lines[number], column - 1, column))
    return _Place(number) if found else None


def _without_frames(message: str) -> str:
    return _FRAME.sub("", message).replace("Traceback (most recent call last):\n", "")


def _shown(message: str, lines: list[str], near: int) -> Iterator[_Place]:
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
            yield _Place(index, columns)


def _widened(line: str, start: int, end: int) -> Span | None:
    """Widens columns to whole words. A mark past the line's end blames its last word."""
    words = [word.span() for word in re.finditer(r"\w+|\S", line)]
    before = [word for word in words if word[0] < end]
    inside = [word for word in before if word[1] > start] or before[-1:]
    return (inside[0][0], inside[-1][1]) if inside else None


def _scopes(code: str, line: int) -> set[str | None]:
    """Lists the scopes around a line, to tell the answer's frames from those of its tests."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, kinds))
        names = {node.name for node in nodes if node.lineno <= line <= (node.end_lineno or 0)}
        return {None, *(names or {"<module>"})}
    return {None}


def _names_quoted(message: str, text: str, within: Span) -> list[Span]:
    """Finds what the message quotes, or else those of its words that look like code."""
    quoted = ["".join(groups) for groups in _QUOTED.findall(message)]
    bare = [name.rstrip(".()") for name in _NAME.findall(message) if _LOOKS_LIKE_CODE.search(name)]
    for names in ([*quoted, *_AFTER_A_COLON.findall(message)], bare):
        longest_first = sorted(filter(str.strip, set(names)), key=len, reverse=True)
        pattern = "|".join(map(_whole, longest_first)) or "(?!)"
        for flags in (0, re.IGNORECASE):  # SQL's errors may change a name's case
            if spans := [one.span() for one in re.compile(pattern, flags).finditer(text, *within)]:
                return spans
    return []


def _whole(name: str) -> str:
    """Returns a pattern for `name` where it is not a part of a longer word."""
    before, after = (bool(re.match(r"\w", end, re.ASCII)) for end in (name[:1], name[-1:]))
    return r"(?<!\w)" * before + re.escape(name) + r"(?!\w)" * after
