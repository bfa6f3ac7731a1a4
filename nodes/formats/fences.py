"""Finds the fenced blocks of a reply. Models keep to Markdown only loosely."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pygments.lexers import find_lexer_class_by_name
from pygments.util import ClassNotFound

FENCE = re.compile(r"(?<!`)`{3,}+|^~{3,}+", re.MULTILINE)
SQL = re.compile(r"\s*(?:select|with|insert|update|delete|create|alter|drop)\b", re.IGNORECASE)

# A language, and perhaps attributes such as title="a.py".
_INFO = re.compile(
    r"""[ \t]*+([^\s`]*+)(?:[ \t]++(?:\{[^}\n]*+\}|\w++=["'][^\n]*+))?[ \t\r]*+$""", re.M
)
_FIRST_WORD = re.compile(r"[ \t]*+([\w+#]++)[ \t]")
_STRING_COMMENT_OR_FENCE = re.compile(
    rf"""(\"\"\"|''')(?s:.*?)(?:\1|\Z)|"[^"\n]*+"|'[^'\n]*+'|#[^`\n]*+|(?P<fence>{FENCE.pattern})""",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    text: str
    language: str
    start: int
    is_closed: bool


def fenced_blocks(text: str, *, may_go_on: bool = False) -> Iterator[Block]:
    """Yields each block. If the text `may_go_on`, a fence inside a string never closes one."""
    place = 0
    while opening := FENCE.search(text, place):
        language, start = _after(opening, text)
        closing = _closing(opening, text, start, may_go_on)
        end, place = closing.span() if closing else (len(text), len(text))
        if closing or text[start:].strip():
            yield Block(text[start:end], language, start, bool(closing))


def _after(opening: re.Match[str], text: str) -> tuple[str, int]:
    """Returns a block's language, and where its code starts, which may be on the fence's line."""
    info = _INFO.match(text, opening.end())
    if info and not SQL.fullmatch(info[1]):
        return info[1], info.end()
    word = _FIRST_WORD.match(text, opening.end())
    return (word[1], word.end()) if word and _is_a_language(word[1]) else ("", opening.end())


def _closing(
    opening: re.Match[str], text: str, start: int, may_go_on: bool
) -> re.Match[str] | None:
    """Finds the fence that ends a block, past any that the code holds in a string or a document."""
    depth = 0
    for found in _STRING_COMMENT_OR_FENCE.finditer(text, start):
        if (found["fence"] or "").startswith(opening[0]):
            info = _INFO.match(text, found.end())
            is_bare = bool(info) and not info[1]
            if (is_bare and not depth) or text.find("\n", opening.end(), found.start()) < 0:
                return found
            depth += -1 if is_bare else bool(info and info[1].isalnum())
    # The code has a string or an inner block that never ends.
    bare = re.compile(rf"{opening[0]}+[ \t\r]*+$", re.MULTILINE)
    return None if may_go_on else bare.search(text, start)


def _is_a_language(word: str) -> bool:
    try:
        return bool(find_lexer_class_by_name(word))
    except ClassNotFound:
        return False
