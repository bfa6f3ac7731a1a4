"""The question, from an argument or standard input."""

import codecs
import re
import sys
import unicodedata

from ..nodes.task import MAX_CHARACTERS

_MAX_BYTES = 4 * MAX_CHARACTERS
# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_question(argument: str | None) -> str:
    if argument is None and sys.stdin.isatty():
        raise ValueError("There is no question: give it as an argument or on standard input.")
    question = _read_standard_input() if argument in (None, "-") else argument
    if not question.strip():
        raise ValueError("The question is empty.")
    return question


def _read_standard_input() -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"The question is too long: standard input has over {_MAX_BYTES} bytes.")
    # What editors add unseen would reach the model as other tokens.
    text = unicodedata.normalize("NFC", _decode(data)).replace("\N{NO-BREAK SPACE}", " ")
    return "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", text)).strip()


def _decode(data: bytes) -> str:
    marked = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)]
    for encoding in marked[:1] or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise ValueError("Standard input is not text in UTF-8, Windows-1252 or UTF-16 with a BOM.")
