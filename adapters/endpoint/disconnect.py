"""Runs a graph for one request, for as long as its client waits."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from .errors import for_the_client
from .exchange import Exchange
from .limits import Queue
from .sse import server_events, whole_response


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
            response = for_the_client(error).response()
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
