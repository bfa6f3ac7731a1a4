"""Gives `stream` and `astream` to a backend that decodes on a thread of its own."""

import asyncio
import queue
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, suppress
from functools import partial

from ..protocol import Request, Token, Tokenizer, check_request
from .cancellation import check_not_stopped

Message = Token | Exception | None
"""A token, the error that ended the request, or None after its last token."""

Deliver = Callable[[Message], object]

_POLL_SECONDS = 0.2


class Relay(ABC):
    """A backend that hands the tokens of its own thread to sync and async callers."""

    @abstractmethod
    def load_tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def _running(self, request: Request, deliver: Deliver) -> AbstractContextManager[None]:
        """Starts a checked request without blocking. Leaving the block cancels it."""

    def stream(self, request: Request) -> Generator[Token, None, None]:
        messages = queue.SimpleQueue[Message]()
        self._check(request)
        with self._running(request, messages.put):
            while token := _unwrap(_wait_for(messages)):
                yield token

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        messages = asyncio.Queue[Message]()
        deliver = partial(asyncio.get_running_loop().call_soon_threadsafe, messages.put_nowait)
        await asyncio.to_thread(self._check, request)
        with self._running(request, deliver):
            while token := _unwrap(await messages.get()):
                yield token

    def _check(self, request: Request) -> None:
        check_request(request, self.load_tokenizer())


def _wait_for(messages: queue.SimpleQueue[Message]) -> Message:
    while True:
        with suppress(queue.Empty):
            return messages.get(timeout=_POLL_SECONDS)
        check_not_stopped()


def _unwrap(message: Message) -> Token | None:
    if isinstance(message, Exception):
        raise message
    return message
