"""Wraps a backend so that it does not decode the same text twice."""

import hashlib
import os
from array import array
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from .common.grammars import check_grammar
from .common.identity import model_identity
from .common.lazy import Lazy
from .common.token_cache import TokenCache
from .common.training_record import trained_settings
from .protocol import Backend, Request, Token, Tokenizer, check_request
from .scoring import check_scoring, own_score, score_by_steps

# Part of every key, so entries of another layout are never found, and are decoded again.
_LAYOUT = 1
# Under layout 1, such a model's rows may have been decoded without its recurrent state.
_LAYOUT_WITH_AN_INEXACT_STATE = 2
# Every step computes these anyway, and a later method may want to fork there.
_RANKS_KEPT = (1, 2)


class CachedBackend:
    """Replays the tokens stored in the file at `path`, and has `backend` decode and add the rest.

    Methods and ablations share most of their paths, so a comparison costs far less this way.
    """

    def __init__(self, backend: Backend, path: str | os.PathLike[str]) -> None:
        if not isinstance(backend, Backend):
            raise TypeError(f"backend must be a Backend, not {type(backend).__name__}.")
        self._backend, self._cache = backend, TokenCache(path)
        self._model = Lazy(partial(_layout_and_identity, backend))

    def model_identity(self) -> str:
        return self._model()[1]

    def load_tokenizer(self) -> Tokenizer:
        self._model()  # it may block too, and this is the call that is allowed to
        return self._backend.load_tokenizer()

    def check_grammar(self, lark: str) -> None:
        check_grammar(self._backend, lark)

    def _trained_settings(self) -> dict[str, Any]:
        return trained_settings(self._backend)

    def stream(self, request: Request) -> Generator[Token, None, None]:
        with self._replay(request) as replay:
            yield from replay.known()
            for rest in replay.requests():
                with closing(self._backend.stream(rest)) as tokens:
                    for token in takewhile(replay.agrees_with, tokens):
                        yield from replay.learn(token)

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        with self._replay(request) as replay:
            for token in replay.known():
                yield token
            for rest in replay.requests():
                async with aclosing(self._backend.astream(rest)) as tokens:
                    async for token in tokens:
                        if not replay.agrees_with(token):
                            break
                        for new in replay.learn(token):
                            yield new

    def score(
        self, context: Sequence[int], ids: Sequence[int], *, ranks: Sequence[int] = ()
    ) -> list[Token]:
        """Returns the model's `Token` for each of `ids`, and scores only those not yet stored."""
        check_scoring(context, ids, ranks, self.load_tokenizer())
        text, keys = _TextKey((*self._model(), "scored"), context), list[bytes]()
        for id in ids:
            text.add(id)
            keys.append(text.key())
        stored = (self._cache.get(key, ranks) for key in keys)
        tokens = list(filter(None, takewhile(bool, stored)))
        if (known := len(tokens)) < len(ids):
            score = own_score(self._backend) or partial(score_by_steps, self._backend)
            tokens += score([*context, *ids[:known]], ids[known:], ranks=ranks)
            self._cache.put(list(zip(keys, tokens, strict=True))[known:], ranks)
        return tokens

    def _replay(self, request: Request) -> "closing[_Replay]":
        return closing(_Replay(self._cache, self._model(), request, self.load_tokenizer()))


def _layout_and_identity(backend: Backend) -> tuple[int, str]:
    is_inexact = getattr(backend, "_has_inexact_state", bool)()
    return _LAYOUT_WITH_AN_INEXACT_STATE if is_inexact else _LAYOUT, model_identity(backend)


class _TextKey:
    """The cache key of a growing text. `header` names the model, and how it is decoded."""

    def __init__(self, header: tuple[object, ...], context: Sequence[int]) -> None:
        self._hash = hashlib.sha256(repr(header).encode() + array("q", context).tobytes())

    def add(self, id: int) -> None:
        self._hash.update(array("q", [id]))

    def key(self) -> bytes:
        return self._hash.digest()[:16]


class _Replay:
    """Serves one request from the cache as far as it can. Closing it stores new tokens."""

    def __init__(
        self, cache: TokenCache, model: tuple[int, str], request: Request, tokenizer: Tokenizer
    ) -> None:
        check_request(request, tokenizer)
        self._cache, self._request, self._end_ids = cache, request, tokenizer.end_ids
        self._ranks = sorted({*request.ranks, *_RANKS_KEPT[: tokenizer.vocab_size]})
        # A draw depends on its seed and on its place in the request.
        draw = (request.temperature, request.top_k, request.top_p, request.seed)
        sampling = (*draw, len(request.context)) if request.temperature else None
        grammar = (request.grammar.lark, request.grammar.start) if request.grammar else ()
        self._text = _TextKey((*model, sampling, *grammar), request.context)
        self._ids: list[int] = []
        self._learnt: list[tuple[bytes, Token]] = []
        self._to_skip = 0

    def known(self) -> Iterator[Token]:
        while not self._has_ended() and (
            token := self._cache.get(self._text.key(), self._request.ranks)
        ):
            self._advance(token)
            yield token

    def requests(self) -> Iterator[Request]:
        """Yields the request for the rest, and another if a sample diverges from the cache."""
        if self._has_ended():
            return
        request = replace(self._request, ranks=self._ranks)
        if request.temperature:
            self._to_skip = len(self._ids)  # a request cannot begin at its nth draw
            yield request
            if not self._to_skip:
                return
            self._to_skip = 0
            request = replace(request, seed=int.from_bytes(self._text.key()) % 2**63)
        yield replace(
            request,
            context=[*request.context, *self._ids],
            max_new_tokens=request.max_new_tokens - len(self._ids),
        )

    def agrees_with(self, token: Token) -> bool:
        """Tells whether a repeated draw matches the cached one. Rounding can change it."""
        return not self._to_skip or token.id == self._ids[-self._to_skip]

    def learn(self, token: Token) -> list[Token]:
        """Records a new token, and returns it with the requested ranks, unless it was replayed."""
        if self._to_skip:
            self._to_skip -= 1
            return []
        self._learnt.append((self._text.key(), token))
        self._advance(token)
        wanted = (token.alternatives[self._ranks.index(rank)] for rank in self._request.ranks)
        return [replace(token, alternatives=tuple(wanted))]

    def close(self) -> None:
        if self._learnt:
            self._cache.put(self._learnt, self._ranks)

    def _advance(self, token: Token) -> None:
        self._ids.append(token.id)
        self._text.add(token.id)

    def _has_ended(self) -> bool:
        is_full = len(self._ids) == self._request.max_new_tokens
        return is_full or (bool(self._ids) and self._ids[-1] in self._end_ids)
