"""Writes and reads a call's arguments in notations other than JSON, such as a tag for each."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

Path = tuple[str | int, ...]
Spans = dict[Path, tuple[int, int]]
"""Where each value of a text starts and ends."""

CONSTANTS = (True, False, None)
WORDS = {spelt(value): value for spelt in (json.dumps, repr) for value in CONSTANTS}
"""Outside JSON a model writes Python's words as well as JSON's, whichever its template has."""
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_NO_STRING = r"[\[{\d-]|(?i:true|false|null|none)\b"
_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)
_ESCAPED = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})


@dataclass(frozen=True)
class QuoteStyle:
    """How a string is quoted and escaped."""

    opening: str
    closing: str
    escapes: Literal["none", "backslash", "python", "cdata"]
    """"python" also switches quotes to avoid an escape, as `repr` does. "cdata" escapes nothing,
    and puts a string with markup or several lines in XML's CDATA section."""
    followers: str = ""
    """If given, `closing` ends an unescaped string only when one of these characters follows."""

    @property
    def in_a_section(self) -> "QuoteStyle":
        return QuoteStyle(f"{self.opening}<![CDATA[", f"]]>{self.closing}", "none")

    def write(self, text: str) -> str:
        if self.escapes == "cdata" and re.search("[<&\n]", text):
            return self.in_a_section.write(text)
        if self.escapes in ("none", "cdata"):
            return self.opening + text + self.closing
        if self.escapes == "python":
            return repr(text)
        is_json = self.opening == '"'
        return json.dumps(text, ensure_ascii=False) if is_json else f"'{text.translate(_ESCAPED)}'"

    def starts(self, text: str, at: int) -> bool:
        return text.startswith(("'", '"') if self.escapes == "python" else self.opening, at)

    def read(self, text: str, at: int) -> tuple[str, int]:
        if self.escapes == "cdata" and self.in_a_section.starts(text, at):
            return self.in_a_section.read(text, at)
        if self.escapes in ("none", "cdata"):
            ahead = f"(?=[{re.escape(self.followers)}])" if self.followers else ""
            found = _match(
                f"(?s)(.*?){re.escape(self.closing)}{ahead}", text, at + len(self.opening)
            )
            return found[1], found.end()
        found = _match(_QUOTED, text, at)
        try:
            is_json = self.escapes == "backslash" and self.opening == '"'
            return (json.loads if is_json else ast.literal_eval)(found[0]), found.end()
        except SyntaxError as error:
            raise ValueError(error) from None


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a value is spelt, lists and objects included. The defaults are JSON's."""

    strings: QuoteStyle = QuoteStyle('"', '"', "backslash")
    words: tuple[str, ...] = ("true", "false", "null")
    comma: str = ", "
    colon: str = ": "
    quotes_keys: bool = True
    sorts_keys: bool = False

    def write(self, value: object) -> str:
        match value:
            case str():
                return self.strings.write(value)
            case bool() | None:
                return self.words[CONSTANTS.index(value)]
            case dict():
                members = (
                    self.key(k) + self.colon + self.write(value[k]) for k in self.keys(value)
                )
                return "{" + self.comma.join(members) + "}"
            case list():
                return "[" + self.comma.join(map(self.write, value)) + "]"
        return json.dumps(value)

    def key(self, name: str) -> str:
        return self.strings.write(name) if self.quotes_keys else name

    def keys(self, names: Any) -> list[str]:
        return sorted(names, key=str.lower) if self.sorts_keys else list(names)

    def read(self, text: str, at: int, path: Path, spans: Spans) -> tuple[Any, int]:
        """Returns the value at `at` and its end, and adds to `spans`. Raises ValueError."""
        words = WORDS | dict(zip(self.words, CONSTANTS, strict=True))
        word = next((word for word in words if text.startswith(word, at)), None)
        if text.startswith(("[", "{"), at):
            value, end = self._read_inner(text, at, path, spans)
        elif word:
            value, end = words[word], at + len(word)
        elif self.strings.starts(text, at):
            value, end = self.strings.read(text, at)
        else:
            value, end = json.loads((number := _match(_NUMBER, text, at))[0]), number.end()
        spans[path] = at, end
        return value, end

    def _read_inner(self, text: str, at: int, path: Path, spans: Spans) -> tuple[Any, int]:
        is_list, found, at = text[at] == "[", dict[Any, Any](), at + 1
        while not text.startswith("]" if is_list else "}", at):
            key, at = len(found), _past(self.comma, text, at) if found else at
            if not is_list:
                key, at = self._read_key(text, at)
                at = _past(self.colon, text, at)
            found[key], at = self.read(text, at, (*path, key), spans)
        return list(found.values()) if is_list else found, at + 1

    def _read_key(self, text: str, at: int) -> tuple[str, int]:
        if self.quotes_keys:
            return self.strings.read(text, at)
        start = f"{re.escape(self.colon)}(?:{re.escape(self.strings.opening)}|{_NO_STRING})"
        return (found := _match(f".+?(?={start})", text, at))[0], found.end()


JSON = Notation()


@dataclass(frozen=True, kw_only=True)
class Members:
    """The format of a call's arguments when they are not one JSON object."""

    empty: str
    """What stands for no arguments."""
    first: str
    joiner: str
    """`first` precedes the first key, and `joiner` each later one."""
    around_text: tuple[str, str]
    around_value: tuple[str, str]
    """The text before and after a string (`around_text`), or any other value."""
    strings: QuoteStyle
    words: tuple[str, ...]
    objects: Notation
    lists: Notation
    """The notations for an argument that is an object, or a list."""

    def write(self, arguments: Mapping[str, Any]) -> str:
        members = [key + self.value(arguments[key]) for key in self.objects.keys(arguments)]
        return self.first + self.joiner.join(members) if members else self.empty

    def value(self, value: object) -> str:
        """Writes everything that follows an argument's key."""
        if isinstance(value, str):
            return self.strings.write(value).join(self.around_text)
        notation = self._notation_of(json.dumps(value)[0])
        return notation.write(value).join(self.around_value)

    def read(
        self, text: str, at: int, ends: tuple[str, ...], may_be: Callable[[str, object], bool]
    ) -> tuple[dict[str, Any], Spans]:
        """Reads the arguments at `at`, which one of `ends` follows. Raises ValueError.

        `may_be` says whether a key can have a value, since a tag's 7 may also be a string.
        """
        start, arguments, spans = at, dict[str, Any](), Spans()
        if text.startswith(tuple(self.empty + end for end in ends if end), at):
            return {}, {(): (at, at + len(self.empty))}
        to_a_string = re.escape(self.around_text[0] + self.strings.opening)
        leads = f"{to_a_string}|{re.escape(self.around_value[0])}(?:{_NO_STRING}|['\"])"
        while not arguments or not (text.startswith(ends, at) or at == len(text)):
            at = _past(self.joiner if arguments else self.first, text, at)
            key = _match(f".+?(?={leads})", text, at)[0]
            arguments[key], at = self._read_value(text, at + len(key), key, spans, may_be)
        return arguments, {**spans, (): (start, at)}

    def _notation_of(self, first_character: str) -> Notation:
        inner = {"{": self.objects, "[": self.lists}
        return inner.get(first_character) or Notation(words=self.words)

    def _read_value(
        self, text: str, at: int, key: str, spans: Spans, may_be: Callable[[str, object], bool]
    ) -> tuple[Any, int]:
        start = at + len(self.around_text[0])
        is_text = text.startswith(self.around_text[0], at) and self.strings.starts(text, start)
        with suppress(*[ValueError] * is_text):
            first, own = _past(self.around_value[0], text, at), Spans()
            notation = self._notation_of(text[first : first + 1])
            value, end = notation.read(text, first, (key,), own)
            end = _past(self.around_value[1], text, end)
            if not is_text or (not isinstance(value, str) and may_be(key, value)):
                spans |= own
                return value, end
        value, end = self.strings.read(text, start)
        # The model chose only the closing tag's first character; the rest was forced.
        spans[key,] = start, end - len(self.strings.closing) + 1
        return value, _past(self.around_text[1], text, end)


def _match(pattern: str | re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if not (found := re.compile(pattern).match(text, at)):
        raise ValueError(f"There is no value at {at}.")
    return found


def _past(expected: str, text: str, at: int) -> int:
    if not text.startswith(expected, at):
        raise ValueError(f"{expected!r} is missing at {at}.")
    return at + len(expected)
