"""Finds the names and passages that a message quotes."""

import re

from ...text.extraction import Span

_QUOTED = re.compile(
    r"""(?<!\w)(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`)|[“«「]([^“«「”»」\n]+)[”»」]"""
)
_AFTER_A_COLON = re.compile(r": ([^:\n]{1,200}?)(?:\(\))?\.?$", re.MULTILINE)
# One with arguments is a test's call, which says nothing against the name.
_NAME = re.compile(r"(?<![\w.])[^\W\d][\w.]*+(?!\([^)])(?:\(\))?")
_IS_NO_WORD = re.compile(r"[_\d(]|\.\w|[a-z][A-Z]")


def names_quoted(message: str, text: str, start: int, end: int) -> list[Span]:
    """Finds what the message quotes between `start` and `end`; or else its words that are code."""
    quoted = ["".join(groups) for groups in _QUOTED.findall(message)]
    bare = [name.rstrip(".()") for name in _NAME.findall(message) if _IS_NO_WORD.search(name)]
    for names in ([*quoted, *_AFTER_A_COLON.findall(message)], bare):
        # SQL's errors may change a name's case.
        for flags in (0, re.IGNORECASE):
            if spans := _occurrences(names, text, start, end, flags):
                return spans
    return []


def _occurrences(names: list[str], text: str, start: int, end: int, flags: int) -> list[Span]:
    longest_first = sorted(filter(str.strip, set(names)), key=len, reverse=True)
    pattern = re.compile("|".join(map(whole, longest_first)) or "(?!)", flags)
    return [found.span() for found in pattern.finditer(text, start, end)]


def whole(name: str) -> str:
    """Returns a pattern for `name` where it is not a part of a longer word."""
    before, after = (bool(re.match(r"\w", end, re.ASCII)) for end in (name[:1], name[-1:]))
    return r"(?<!\w)" * before + re.escape(name) + r"(?!\w)" * after
