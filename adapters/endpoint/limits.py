"""The most that a client may ask of the server. docs/serve.md states each limit."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, asynccontextmanager

from starlette.requests import Request

from .errors import ApiError

MAX_BODY_BYTES = 2 * 2**20
MAX_MESSAGES = 2048
MAX_ITEMS = 8192
"""In the input of /v1/responses, where one message may take several."""
MAX_KEPT_BYTES = 32 * 2**20
"""Of the items that are kept for `item_reference`, for all clients together."""
MAX_TOOLS = 128
MAX_LABELS = 128
MAX_STOPS = 16
MAX_REPLIES = 8
"""The highest `n`, and the most replies of one request that are decoded at once."""
MAX_PROMPTS = 64
MAX_TOP_LOGPROBS = 20
MAX_RESPONSE_TOKENS = 2**18
"""The most tokens in all replies of one request, with echoed prompts and `top_logprobs`."""
MAX_PHRASE_CHARACTERS = 200
"""The longest label, description of one, or stop string."""
MAX_SETTINGS = {"k": 16, "max_rounds": 16, "max_new_tokens": 4096}
MAX_RUNNING = 32
MAX_WAITING = 96
MAX_TURN_SECONDS = 5
"""The time after which a running request, though it goes on, no longer keeps another waiting."""
MAX_STALL_SECONDS = 30
"""The time that a client has to send a whole request, and to go on reading a reply."""
MAX_SHUTDOWN_SECONDS = 20
"""The time that requests have to finish after SIGTERM. Kubernetes kills a process after 30."""


class Queue:
    """Lets a few requests run and a few more wait their turn, and refuses the rest."""

    def __init__(self) -> None:
        self._running = asyncio.Semaphore(MAX_RUNNING)
        self._free_places = MAX_RUNNING + MAX_WAITING

    @asynccontextmanager
    async def turn(self) -> AsyncGenerator[None]:
        if not self._free_places:
            raise ApiError(
                f"The queue is full: {MAX_RUNNING + MAX_WAITING} requests are running or waiting. "
                "Try again shortly.",
                status=429,
                code="queue_full",
            )
        self._free_places -= 1
        try:
            await self._running.acquire()
            with ExitStack() as turn:
                turn.callback(self._running.release)
                # Or else long requests, and clients that do not read, would hold up all others.
                timer = asyncio.get_running_loop().call_later(MAX_TURN_SECONDS, turn.close)
                turn.callback(timer.cancel)
                yield
        finally:
            self._free_places += 1


async def read_body(request: Request) -> bytes:
    """Reads a request's body, and refuses it as soon as it exceeds the size limit."""
    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check_size(len(body))
    return bytes(body)


def check_size(size: int, what: str = "The request's body") -> None:
    if size > MAX_BODY_BYTES:
        raise ApiError(
            f"{what} is larger than the limit of {MAX_BODY_BYTES} bytes.",
            status=413,
            code="request_too_large",
        )
