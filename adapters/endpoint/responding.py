"""Runs a graph for one request, for as long as its client waits."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ...graphs import ReasoningGraph
from ...nodes.answers.formats import CutOffError
from .errors import for_the_client
from .limits import Queue
from .messages import to_langchain
from .reply import Completion, reply_of
from .request import ChatRequest
from .streaming import server_events


class GraphResponse(Response):
    """A response that does its work while it is sent, so that a client who leaves cancels it."""

    def __init__(self, graph: ReasoningGraph[Any], request: ChatRequest, queue: Queue) -> None:
        super().__init__()
        self._graph, self._request, self._queue = graph, request, queue
        self._settings = request.applied_to(graph.settings)
        self._input = {"messages": to_langchain(request.messages)}
        self._completion = Completion(request.model)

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
                if self._request.stream:
                    await self._stream(send)
                    return
                reply = await self._reply()
            body = self._completion.whole(reply)
            response = Response(body, media_type="application/json")
        except Exception as error:
            response = for_the_client(error).response()
        await response(scope, receive, send)

    async def _reply(self) -> AIMessage:
        try:
            return (await self._graph.ainvoke(self._input, context=self._settings))["messages"][-1]
        except CutOffError as error:
            return reply_of(error)

    async def _stream(self, send: Send) -> None:
        options = self._request.stream_options
        modes = ["updates", "custom"]
        run: Any = self._graph.astream(self._input, context=self._settings, stream_mode=modes)
        with_usage = bool(options and options.include_usage)
        events = server_events(run, self._completion, with_usage=with_usage)
        async with aclosing(run), aclosing(events):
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
