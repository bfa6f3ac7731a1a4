"""Finds the part of an answer that a checker's message points at."""

from ...text.extraction import Span
from .fields import fields_named, is_json
from .lines import line_named, without_frames
from .names import names_quoted

__all__ = ["spans_pointed_at"]

# Errors put their cause at one end or the other, and a test runner's log can be very long.
_CHARACTERS_AT_EACH_END = 4000


def spans_pointed_at(message: str, text: str, answer: str) -> list[Span]:
    """Returns the spans of `text`, which holds `answer`, that `message` names, earliest first."""
    if len(message) > 2 * (most := _CHARACTERS_AT_EACH_END):
        message = f"{message[:most]}\n{message[-most:]}"
    if is_json(answer) and (fields := fields_named(message, text, answer)):
        return fields
    if not (starts := _line_starts(text, answer)):
        return names_quoted(without_frames(message), text, 0, len(text))
    if not (place := line_named(message, answer)):
        return names_quoted(without_frames(message), text, starts[0], starts[-1])
    start, length = starts[place.line], len(answer.split("\n")[place.line])
    first, last = place.columns or (0, length)
    named = names_quoted(without_frames(message), text, start + first, start + last)
    return named or [(start + first, start + last)]


def _line_starts(text: str, answer: str) -> list[int]:
    """Finds where the answer's lines start in the text and the last ends; empty if one is lost."""
    starts, place = [], max(0, text.rfind(answer))
    for line in answer.split("\n"):
        if (found := text.find(line, place)) < 0:
            return []
        starts.append(found)
        place = found + len(line)
    return [*starts, place]
