"""Stands in for a model, with distributions that are written out by hand."""

import asyncio
import random
import re
import sys
import zlib
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence

from .common.sampler import draw, token_at
from .common.scripted_grammar import END, Ranked, ScriptConstraint
from .protocol import Request, Token, Tokenizer, check_request, fingerprint_of
from .scoring import score_by_steps

_END_ID = sys.maxunicode + 1


class _ScriptTokenizer:
    """A tokenizer whose ids are code points, then the end token, then the script's words."""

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
    """A model for tests, with no chat template.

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
        ScriptConstraint(lark, "", self._tokenizer)

    def stream(self, request: Request) -> Generator[Token, None, None]:
        check_request(request, self._tokenizer)
        text = self._tokenizer.decode(request.context)
        grammar = request.grammar
        constraint = grammar and ScriptConstraint(
            grammar.lark, self._tokenizer.decode(request.context[grammar.start :]), self._tokenizer
        )
        rng = random.Random(request.seed)
        for _ in range(request.max_new_tokens):
            ranked = next(
                (ranked for ending, ranked in self._script.items() if text.endswith(ending)),
                [(END, 1.0)],
            )
            ranked, allowed = constraint.narrow(ranked) if constraint else (ranked, 1.0)
            token = self._choose(ranked, allowed, request, rng)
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

    def _choose(
        self, ranked: Ranked, allowed: float, request: Request, rng: random.Random
    ) -> Token:
        ids, probs = [self._tokenizer.id_of(token) for token, _ in ranked], [p for _, p in ranked]
        return token_at([*ids, _END_ID], probs, draw(probs, request, rng), request.ranks, allowed)


def _ranked(ending: str, distribution: Mapping[str, float] | str) -> Ranked:
    probs = {distribution: 1.0} if isinstance(distribution, str) else distribution
    if "" in probs:
        raise ValueError(f"The script has an empty token after {ending!r}.")
    if not 0 < sum(probs.values()) <= 1 + 1e-6 or min(probs.values()) < 0:
        raise ValueError(
            f"The probabilities after {ending!r} must be positive and add up to at most 1."
        )
    return sorted(((token, float(p)) for token, p in probs.items()), key=lambda pair: -pair[1])
