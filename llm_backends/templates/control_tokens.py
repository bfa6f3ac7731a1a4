"""Keeps text that merely spells one of a model's control tokens from being read as that token."""

import copy
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from tokenizers import AddedToken

from .chat_format import ChatFormat

# Such as <tool_call> and [INST]. Other added tokens are words, digits or runs of spaces.
_TAG = re.compile(r"\s*[^\w\s](?=.*[^\W\d_]).+[^\w\s]\s*")


class ControlTokens:
    """The tokens that mark the parts of a conversation, whether or not they are flagged special."""

    def __init__(self, tokenizer: Any, markers: ChatFormat) -> None:
        added = tokenizer.added_tokens_decoder
        special = {*tokenizer.all_special_tokens, *(t.content for t in added.values() if t.special)}
        self._added = {
            id: token
            for id, token in added.items()
            if token.content in special or _TAG.fullmatch(token.content)
        }
        texts = special | {token.content for token in self._added.values()}
        self.ids = frozenset(self._added)
        self.pattern = _any_of(texts)
        # Templates find the assistant's earlier thinking by its markers, and leave it out.
        self._in_replies = _any_of(
            texts - ({markers.open_thinking, markers.close_thinking} - special)
        )
        self._secret = secrets.token_hex(16)

    def hide(self, value: Any, pattern: re.Pattern[str] | None = None) -> Any:
        """Disguises control tokens' text throughout a value, to tell it from a template's own."""
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.hide, value))
        if isinstance(value, str):
            found = pattern or self.pattern
            return found.sub(lambda m: f"{self._secret}{m[0].encode().hex()}_", value)
        return value

    def hide_in_turn(self, turn: Mapping[str, Any]) -> dict[str, Any]:
        pattern = self._in_replies if turn["role"] == "assistant" else None
        return {k: self.hide(v, pattern if k == "content" else None) for k, v in turn.items()}

    def hides_any(self, text: str) -> bool:
        return self._secret in text

    def reveal(self, text: str) -> str:
        return re.sub(f"{self._secret}([0-9a-f]+)_", lambda m: bytes.fromhex(m[1]).decode(), text)

    def spelling_copy(self, tokenizer: Any) -> Any:
        """Returns a copy of the tokenizer that spells every control token out in ordinary ones."""
        twin = copy.deepcopy(tokenizer)
        flagged = [
            AddedToken(token.content, special=True, normalized=token.normalized)
            for token in self._added.values()
            if not token.special
        ]
        twin.add_tokens(flagged, special_tokens=True)
        twin.encode("a", split_special_tokens=True)  # sets its flags, before threads share it
        return twin


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
