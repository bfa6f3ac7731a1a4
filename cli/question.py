"""Reads the question from an argument or from standard input."""

import sys

from ..nodes.prompt.saved_text import decode, plain
from ..nodes.prompt.size import MAX_CHARACTERS

_MAX_BYTES = 4 * MAX_CHARACTERS


def read_question(argument: str | None, encoding: str | None) -> str:
    if argument is None and sys.stdin.isatty():
        raise ValueError("There is no question: give it as an argument or on standard input.")
    question = _read_standard_input(encoding) if argument in (None, "-") else argument
    if not question.strip():
        raise ValueError("The question is empty.")
    return question


def _read_standard_input(encoding: str | None) -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"The question is too long: standard input has over {_MAX_BYTES} bytes.")
    return plain(decode(data, "Standard input", encoding))
