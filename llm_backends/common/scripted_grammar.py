"""Holds a scripted model to a grammar, which it follows byte by byte."""

import json
import re
import string
from contextlib import suppress

from ..protocol import Tokenizer
from .grammars import END_BYTE, allows, over_bytes

Ranked = list[tuple[str, float]]
"""Tokens with their probabilities, the likeliest first."""

END = "<end>"

_CLOSING_FIRST = [*f'}}],:"{string.digits}{string.ascii_letters}'.encode(), *range(255, -1, -1)]
_LITERAL_OR_ID = re.compile(r'"(?:\\.|[^"\\])*"|<\[(\d+)\]>')


class ScriptConstraint:
    """Follows a scripted text through a grammar, in which a token's id stands for its text."""

    def __init__(self, lark: str, written: str, tokenizer: Tokenizer) -> None:
        def spell(match: re.Match[str]) -> str:
            return json.dumps(tokenizer.decode([int(match[1])])) if match[1] else match[0]

        self._tokenizer = tokenizer
        self._bytes = over_bytes().constraint(_LITERAL_OR_ID.sub(spell, lark), written.encode())

    def advance(self, token: str) -> None:
        self._bytes.advance(*token.encode())

    def narrow(self, ranked: Ranked) -> tuple[Ranked, float]:
        """Renormalises the allowed tokens, or else makes one up. Also returns their mass."""
        if self._bytes.forced_end() is not None:
            return [(END, 1.0)], 1.0
        kept = [(token, prob) for token, prob in ranked if prob and self._allows(token)]
        forced = bytes(self._bytes.forced()).decode(errors="ignore")
        if not kept:
            return [(self._make_up(forced), 1.0)], 0.0
        if all(forced.startswith(token) for token, _ in kept):
            del kept[1:]  # forced text offers no choice of spelling
        mass = sum(prob for _, prob in kept)
        return [(token, prob / mass) for token, prob in kept], mass

    def _allows(self, token: str) -> bool:
        spelt = [END_BYTE] if token == END else list(token.encode())
        return self._bytes.valid_start(spelt) == spelt

    def _make_up(self, forced: str) -> str:
        """Returns the next forced token, or else a character that brings JSON nearer its end."""
        if forced:
            return self._tokenizer.decode(self._tokenizer.encode(forced)[:1])
        if self._allows(END):
            return END
        if self._allows('"') and self._allows("a"):  # within a string
            return '"'
        character = bytearray()
        while True:
            mask = self._bytes.masks_along(character)[-1]
            character.append(next(byte for byte in _CLOSING_FIRST if allows(mask, byte)))
            with suppress(UnicodeDecodeError):
                return character.decode()
