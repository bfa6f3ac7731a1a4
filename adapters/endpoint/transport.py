"""Does a request's work while its client waits, and sends it whole or as server-sent events.

While no text is certain, comments report progress. Clients skip them, and they keep the
connection open.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from . import limits
from .errors import for_the_client
from .exchange import Exchange
from .limits import Queue
from .reply import Piece, Progress, Reply

_SECONDS_BETWEEN_COMMENTS = 1.0


class GraphResponse(Response):
    """A response that does its work while it is sent, so that a client who leaves cancels it."""

    def __init__(self, exchange: Exchange, queue: Queue) -> None:
        super().__init__()
        self._exchange, self._queue = exchange, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as group:
            work = group.create_task(self._respond(scope, receive, send))
            # The body has been read, so the next message is that the client has left.
            watch = asyncio.ensure_future(receive())
            watch.add_done_callback(lambda _: work.cancel())
            work.add_done_callback(lambda _: watch.cancel())

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with self._queue.turn():
                if self._exchange.asked.stream:
                    await self._stream(send)
                    return
                body = await whole_response(self._exchange)
            response = Response(body, media_type="application/json")
        except Exception as error:
            response = for_the_client(error, self._exchange.prompt_field).response()
        await response(scope, receive, send)

    async def _stream(self, send: Send) -> None:
        async with aclosing(server_events(self._exchange)) as events:
            response = StreamingResponse(
                _starting_with(await anext(events), events),
                media_type="text/event-stream",
                headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
            )
            await response.stream_response(send)


async def _starting_with(first: str, rest: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
    yield first
    async for event in rest:
        yield event


async def whole_response(exchange: Exchange) -> str:
    places = asyncio.Semaphore(limits.MAX_REPLIES)

    async def reply_of(job: Callable[[], Progress]) -> Reply:
        async with places, aclosing(job()) as progress:
            [reply] = [item async for item in progress if isinstance(item, Reply)]
        return reply

    tasks = [asyncio.create_task(reply_of(job)) for job in exchange.jobs]
    try:
        return await asyncio.to_thread(exchange.whole, await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()


async def server_events(exchange: Exchange) -> AsyncGenerator[str, None]:
    """Yields events. A failure before the first is raised, so that it can get its HTTP status."""
    replies, begun, next_comment = list[Reply](), -1, 0.0
    try:
        for index, job in enumerate(exchange.jobs):
            async with aclosing(job()) as progress:
                async for item in progress:
                    events = exchange.begin(index) if begun < index else []
                    begun = index
                    if isinstance(item, Piece):
                        events += exchange.go_on(index, item)
                    elif isinstance(item, Reply):
                        replies.append(item)
                        events += await asyncio.to_thread(exchange.finish, index, item)
                    elif time.monotonic() >= next_comment:
                        next_comment = time.monotonic() + _SECONDS_BETWEEN_COMMENTS
                        events.append(f": {item} characters decoded\n\n")
                    for event in events:
                        yield event
        last = exchange.close(replies)
    except Exception as error:
        if begun < 0:
            raise
        last = exchange.fail(for_the_client(error, exchange.prompt_field))
    for event in last:
        yield event
