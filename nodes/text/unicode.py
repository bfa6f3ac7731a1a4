"""Undoes what typesetting and escaping do to a text, and remembers where each character was."""

import json
import unicodedata
from bisect import bisect_right

import regex

from .extraction import Span

BROKEN = regex.compile(
    r"(?P<escape>(?:\\u[dD][89abAB]\p{AHex}{2})?\\u\p{AHex}{4}|\\[\"\\/nrt])"
    r"|(?<=\p{L})[-\u2010\xad][ \t]*+\r?\n[ \t]*+(?=\p{Ll})"
)
"""JSON's escapes, and a hyphen that breaks a word at a line's end."""
_CHANGED = regex.compile(rf"{BROKEN.pattern}|\X(?<=[^\x00-\x7f])")
# NFKC would make 10² into 102, and part a number at its no-break space.
_KEPT = regex.compile(r"[\p{Dt=Nobreak}\p{Dt=Super}\p{Dt=Sub}\p{Dt=Fraction}]")
_MARKS = {
    r"[\u2018-\u201b\u02bc]": "'",
    r"[\p{Quotation_Mark}--']": '"',
    r"\p{Dash}": "-",
    r"\p{Default_Ignorable_Code_Point}": "",
}
_AS_TYPED = [(regex.compile(marks, regex.V1), typed) for marks, typed in _MARKS.items()]


class Normalised:
    """A text in NFKC, with plain quotes and dashes, without escapes, and with its words whole."""

    def __init__(self, original: str) -> None:
        # For each change: its span here, and its span in the original.
        self._changes: list[tuple[Span, Span]] = []
        shift, known = 0, dict[str, str]()

        def change(found: regex.Match[str]) -> str:
            nonlocal shift
            if (old := found[0]) not in known:
                is_a_break = "\n" in old
                known[old] = (
                    "" if is_a_break else _plain(json.loads(f'"{old}"') if found["escape"] else old)
                )
            if len(new := known[old]) != len(old):
                start = found.start() + shift
                self._changes.append(((start, start + len(new)), found.span()))
                shift += len(new) - len(old)
            return new

        self.text = _CHANGED.sub(change, original)

    def in_the_original(self, span: Span) -> Span:
        return self._of_character(span[0])[0], self._of_character(span[1] - 1)[1]

    def _of_character(self, place: int) -> Span:
        index = bisect_right(self._changes, place, key=lambda change: change[0][0])
        (_, end), original = self._changes[index - 1] if index else ((0, 0), (0, 0))
        start = original[1] + place - end
        return original if place < end else (start, start + 1)


def _plain(text: str) -> str:
    text = text if _KEPT.search(text) else unicodedata.normalize("NFKC", text)
    for marks, typed in _AS_TYPED:
        text = marks.sub(typed, text)
    return text
