"""A backend for tests, whose next-token distributions are listed in a script."""

import asyncio
import json
import random
import re
import string
import sys
import zlib
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

from .common.grammars import END_BYTE, allows, over_bytes
from .common.sampler import draw, token_at
from .protocol import Request, Token, Tokenizer, check_request, fingerprint_of
from .scoring import score_by_steps

Ranked = list[tuple[str, float]]
"""Tokens with their probabilities, the likeliest first."""

END = "<end>"

_CLOSING_FIRST = [*f'}}],:"{string.digits}{string.ascii_letters}'.encode(), *range(255, -1, -1)]
_LITERAL_OR_ID = re.compile(r'"(?:\\.|[^"\\])*"|<\[(\d+)\]>')
_END_ID = sys.maxunicode + 1


class _ScriptTokenizer:
    """A tokenizer whose ids are code points, then the end token, then the script's words."""

    role_labels: ClassVar = {"system": "", "user": "Q: ", "assistant": "A: "}

    def __init__(self, tokens: set[str], context_window: int) -> None:
        words = sorted((t for t in tokens - {END} if len(t) > 1), key=lambda t: (-len(t), t))
        self._words = [END, *words]
        self._word_ids = {word: _END_ID + index for index, word in enumerate(self._words)}
        self._longest_first = re.compile("|".join([*map(re.escape, words), "."]), re.DOTALL)
        self.vocab_size = _END_ID + len(self._words)
        self.context_window = context_window
        self.end_ids = frozenset({_END_ID})
        self.fingerprint = fingerprint_of(self._word_ids)

    def id_of(self, token: str) -> int:
        return self._word_ids.get(token) or ord(token)

    def encode(self, text: str, *, verbatim: bool = False) -> list[int]:
        return [self.id_of(token) for token in self._longest_first.findall(text)]

    def encode_prompt(self, text: str, *, verbatim: bool) -> list[int]:
        return self.encode(text)

    def encode_chat(self, turns: Sequence[Mapping[str, str]], **template_args: object) -> None:
        return None

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(chr(i) if i < _END_ID else self._words[i - _END_ID] for i in ids)


class ScriptedBackend:
    """A model for tests, with no chat template. It is asked as `Q: …\\nA:`.

    `script` maps how the text ends to the next token's distribution, and the longest matching
    ending wins. A token is any string; a lone string in place of a distribution is certain. Text
    that no ending matches is followed by `END`, which also fills unlisted ranks at probability 0.
    Where a grammar allows no scripted token, the text takes a short way to its end.
    """

    END = END
    score = score_by_steps

    def __init__(
        self, script: Mapping[str, Mapping[str, float] | str], *, context_window: int = 8192
    ) -> None:
        self._script = {
            ending: _ranked(ending, script[ending])
            for ending in sorted(script, key=len, reverse=True)
        }
        tokens = {token for ranked in self._script.values() for token, _ in ranked}
        self._tokenizer = _ScriptTokenizer(tokens, context_window)

    def load_tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def model_identity(self) -> str:
        return f"a script #{zlib.crc32(ascii(self._script).encode()):08x}"

    def check_grammar(self, lark: str) -> None:
        _ScriptConstraint(lark, "", self._tokenizer)

    def stream(self, request: Request) -> Generator[Token, None, None]:
        check_request(request, self._tokenizer)
        text = self._tokenizer.decode(request.context)
        grammar = request.grammar
        constraint = grammar and _ScriptConstraint(
            grammar.lark, self._tokenizer.decode(request.context[grammar.start :]), self._tokenizer
        )
        rng = random.Random(request.seed)
        for _ in range(request.max_new_tokens):
            ranked = next(
                (ranked for ending, ranked in self._script.items() if text.endswith(ending)),
                [(END, 1.0)],
            )
            ranked, allowed = constraint.narrow(ranked) if constraint else (ranked, 1.0)
            ids = [*(self._tokenizer.id_of(piece) for piece, _ in ranked), _END_ID]
            probs = [prob for _, prob in ranked]
            token = token_at(ids, probs, draw(probs, request, rng), request.ranks, allowed)
            yield token
            if token.id == _END_ID:
                return
            piece = self._tokenizer.decode([token.id])
            text += piece
            if constraint:
                constraint.advance(piece)

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        for token in self.stream(request):
            await asyncio.sleep(0)
            yield token


class _ScriptConstraint:
    """Enforces a grammar byte by byte. A token id in the grammar matches that token's text."""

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


def _ranked(ending: str, distribution: Mapping[str, float] | str) -> Ranked:
    probs = {distribution: 1.0} if isinstance(distribution, str) else distribution
    if "" in probs:
        raise ValueError(f"The script has an empty token after {ending!r}.")
    if not 0 < sum(probs.values()) <= 1 + 1e-6 or min(probs.values()) < 0:
        raise ValueError(
            f"The probabilities after {ending!r} must be positive and add up to at most 1."
        )
    return sorted(((token, float(p)) for token, p in probs.items()), key=lambda pair: -pair[1])
