"""The base of the backends that decode on a background thread, and queue tokens for the caller."""

from __future__ import annotations

import asyncio
import queue
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..protocol import Request, Token, check_request
from ..scoring import check_scoring, score_by_steps
from .cancellation import check_not_stopped
from .grammars import Constraint

if TYPE_CHECKING:
    from ..templates.tokenizer import HFTokenizer

Message = Token | Exception | None
"""A token, the error that ended the request, or None after its last token."""

Deliver = Callable[[Message], object]

_POLL_SECONDS = 0.2
_SMALLEST_FLOAT32 = 1e-45


class ThreadedBackend(ABC):
    """A backend that hands the tokens from its own thread to sync and async callers."""

    @abstractmethod
    def load_tokenizer(self) -> HFTokenizer: ...

    @abstractmethod
    def _running(
        self, request: Request, deliver: Deliver, scored: Sequence[int] = ()
    ) -> AbstractContextManager[None]:
        """Starts a checked request without blocking. Leaving the block cancels it.

        With `scored`, it delivers as many of those tokens as it can, instead of choosing its own.
        """

    def stream(self, request: Request) -> Generator[Token, None, None]:
        self._check(request)
        yield from self._tokens(request)

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        messages = asyncio.Queue[Message]()
        deliver = partial(asyncio.get_running_loop().call_soon_threadsafe, messages.put_nowait)
        await asyncio.to_thread(self._check, request)
        with self._running(request, deliver):
            while token := _unwrap(await messages.get()):
                yield token

    def score(
        self, context: Sequence[int], ids: Sequence[int], *, ranks: Sequence[int] = ()
    ) -> list[Token]:
        """Returns the model's `Token` for each of `ids`, given `context` and the ids before it."""
        check_scoring(context, ids, ranks, self.load_tokenizer())
        request, tokens = Request(context, max_new_tokens=len(ids), ranks=ranks), list[Token]()
        for token in self._tokens(request, ids) if ids else ():
            check_not_stopped()
            # 0 is kept for a probability that is unknown.
            tokens.append(token if token.prob else replace(token, prob=_SMALLEST_FLOAT32))
        if rest := ids[len(tokens) :]:
            tokens += score_by_steps(self, [*context, *ids[: len(tokens)]], rest, ranks=ranks)
        return tokens

    def check_grammar(self, lark: str) -> None:
        self.load_tokenizer().grammars().compile(lark)

    def _tokens(self, request: Request, scored: Sequence[int] = ()) -> Generator[Token, None, None]:
        messages = queue.SimpleQueue[Message]()
        with self._running(request, messages.put, scored):
            while token := _unwrap(_wait_for(messages)):
                yield token

    def _check(self, request: Request) -> None:
        check_request(request, self.load_tokenizer())
        if request.grammar:
            self.check_grammar(request.grammar.lark)

    def _constraint(self, request: Request) -> Constraint | None:
        if not (grammar := request.grammar):
            return None
        written = request.context[grammar.start :]
        return self.load_tokenizer().grammars().constraint(grammar.lark, written)


def _wait_for(messages: queue.SimpleQueue[Message]) -> Message:
    while True:
        with suppress(queue.Empty):
            return messages.get(timeout=_POLL_SECONDS)
        check_not_stopped()


def _unwrap(message: Message) -> Token | None:
    if isinstance(message, Exception):
        raise message
    return message
