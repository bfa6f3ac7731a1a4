"""Turns the bytes that people save into the text that they meant."""

import logging
import re
import unicodedata
from contextlib import suppress

from bs4 import UnicodeDammit

_log = logging.getLogger("backtrail")
_ADVICE = "Name its encoding with --encoding, or encoding= in Python."


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Reads `data` as text with plain line ends. `name` is what an error calls it."""
    text, used = None, encoding or "utf-8"
    if encoding or not data:
        with suppress(LookupError, UnicodeError):
            text = data.decode(used)
    else:
        # It tries encodings in order. Statistical detectors misread short UTF-8, such as "90°?".
        read = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        if not read.contains_replacement_characters:
            text, used = read.unicode_markup, read.original_encoding or used
    if text is None or "\0" in text:
        usual = "UTF-8, Windows-1252, or UTF-16 or UTF-32 with a BOM"
        raise ValueError(f"{name} is not text in {encoding or usual}. {_ADVICE}")
    if not (encoding or used.startswith("utf")):
        _log.warning("%s is not UTF-8, and is read as %s. Is that wrong? %s", name, used, _ADVICE)
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def plain(text: str) -> str:
    """Removes what editors add unseen, which would reach the model as other tokens."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", text)).strip()
