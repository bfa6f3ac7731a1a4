"""Tells which values are ids that come from nowhere."""

import json
import re
from collections.abc import Sequence

from ..formats.leaves import Leaf
from ..text.words import DATE, TIME, WORD
from .index import Sources

_NAME_OF_AN_ID = re.compile(r"(?:(?<![A-Za-z])(?i:id)|(?<=[a-z])I[dD])s?$")
_SIGN_OF_AN_ID = re.compile(r"\w@\w|://|\d{4}")
# A link, a file's name or a round amount may well be composed.
_EMAIL_OR_CODE = re.compile(r"\S*\w@\w\S*|(?!\d+000$)\S*\d{5}\S*")


def invented_ids(text: str, sources: Sources) -> list[str]:
    """Lists a text's email addresses, links and long runs of digits that are in no source."""
    plain = TIME.sub(" ", DATE.sub(" ", text))  # these may have been worked out
    words = (w for w in WORD.findall(plain) if _SIGN_OF_AN_ID.search(w) and not sources.find(w))
    return [w for w in words if "@" in w or ":" in w or not _has_digits(w, sources, r"\d{4,}")]


def is_named_as_an_id(leaf: Leaf) -> bool:
    return bool(_NAME_OF_AN_ID.search(leaf.name))


def is_invented(leaf: Leaf, sources: Sources, tools: Sequence[object]) -> bool:
    """Tells whether a value is an id, or holds one, that is in no source."""
    value = leaf.value
    if not leaf.is_open or value == "" or leaf.is_default or sources.find(value):
        return False
    if not is_named_as_an_id(leaf):
        return isinstance(value, str) and bool(invented_ids(value, sources))
    if str(value).isalpha():  # a word that the tool offers, as "primary"
        return value == leaf.name or not re.search(rf"\b{value}\b", json.dumps(tools))
    return not _has_digits(str(value), sources, r"\d+")


def is_coined(value: str, sources: Sources) -> bool:
    """Tells whether a value is newly made of the user's words, as a new project's id may be."""
    words = re.findall(r"[^\W\d_]{3,}", value)
    return len(words) > 1 and bool(sources.find(" ".join(words))) and not sources.find(value)


def must_be_asked_for(leaf: Leaf, sources: Sources, tools: Sequence[object]) -> bool:
    """Tells whether a value is an invented id of a kind that only the user can know."""
    if is_coined(str(leaf.value), sources):
        return False
    is_code = isinstance(leaf.value, str) and _EMAIL_OR_CODE.fullmatch(leaf.value)
    return bool(is_code or is_named_as_an_id(leaf)) and is_invented(leaf, sources, tools)


def _has_digits(text: str, sources: Sources, pattern: str) -> bool:
    """An id may have a prefix that the user left out."""
    runs = re.findall(pattern, text)
    return bool(runs) and all(re.search(rf"(?<!\d){run}(?!\d)", sources.text) for run in runs)
