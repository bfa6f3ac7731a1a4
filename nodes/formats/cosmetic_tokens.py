"""Tells which choices in code are only wording: comments, and the names that it makes up."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name
from pygments.token import Comment, Name, String
from pygments.util import ClassNotFound

IsWording = Callable[[int, str], bool]
"""Says whether a text at an offset, in place of what is there, would only reword the answer."""


def wording_in(code: str, language: str, prompt: str) -> IsWording:
    try:
        lexer: Lexer = find_lexer_class_by_name(language)()
    except ClassNotFound:
        return lambda offset, other: False
    lexemes, given = list(lexer.get_tokens_unprocessed(code)), set(re.findall(r"\w+", prompt))

    def is_remark(kind: Any) -> bool:
        return kind in String.Doc or (kind in Comment and kind not in Comment.Preproc)

    def is_wording(offset: int, other: str) -> bool:
        offset += len(code[offset:]) - len(code[offset:].lstrip(" "))
        start, kind, word = lexemes[bisect_right(lexemes, offset, key=lambda one: one[0]) - 1]
        _, other_kind, other_word = next(lexer.get_tokens_unprocessed(other.strip() + "\n"))
        if is_remark(kind) or is_remark(other_kind):
            return True
        before = code[:start]
        known = set(re.findall(r"\w+", before))
        is_used = before.endswith(".") or code.startswith("(", start + len(word))
        if kind is not Name or is_used or word in given or word in known:
            return False
        return start < offset or (other_kind is Name and other_word not in known)

    return is_wording
