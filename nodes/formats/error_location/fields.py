"""Finds the values in JSON that a message names, by their path in any notation or by themselves."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ...text.extraction import Span
from ..schema.faults import Path, places
from .names import whole

_OPENING = re.compile(r"[\[{]")
_BETWEEN_STEPS = r"""[./\[\]'", ]{1,4}"""
_ROOT = r"""(?:(?<![\w/:.\]])(?:/|\$?\.|\(['"])|(?<!\])\[['"])"""
_ARGUMENTS = ("args", "arguments", "parameters")


def is_json(answer: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(answer), dict | list)
    return False


def fields_named(message: str, text: str, answer: str) -> list[Span]:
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
    """Yields each value's path and span. Calls that stand apart are numbered as in one list."""
    end = count = 0
    for opening in _OPENING.finditer(text):
        if (start := opening.start()) < end:
            continue
        with suppress(ValueError, RecursionError):  # a bracket among words, or in a marker
            value, end = json.JSONDecoder().raw_decode(text, start)
            root, count = (count,) if are_calls and isinstance(value, dict) else (), count + 1
            for path, _, first, last in places(text, start, end, root):
                yield path, (first, last)


def _steps_spelt(path: Path, message: str) -> int:
    """Counts the last steps of a path that the message spells as a path, and not as a word."""
    steps = [_step(step) for step in path]
    for count in range(len(path), 0, -1):
        spelt = _BETWEEN_STEPS.join(steps[-count:])
        # Pydantic gives a path a line of its own, and a pointer or a JSONPath has a sign before it.
        alone = rf"^ *{spelt}(?:$|:)|{_ROOT}{spelt}(?!\w)"
        if re.search(rf"(?<!\w){spelt}(?!\w)" if count > 1 else alone, message, re.MULTILINE):
            return count
    return 0


def _step(step: str | int) -> str:
    spellings = {str(step), str(step).replace("~", "~0").replace("/", "~1")}
    return f"(?:{'|'.join(map(re.escape, _ARGUMENTS if step in _ARGUMENTS else spellings))})"


def _mentions(key: str | int, spelling: str, message: str) -> int:
    value = json.loads(spelling)
    shown = "" if isinstance(value, dict | list) else value if isinstance(value, str) else spelling
    by_key = re.findall(f"{whole(key)}(?!=)", message) if key and isinstance(key, str) else []
    return len(by_key) + 2 * len(re.findall(whole(shown), message) if shown.strip() else [])
