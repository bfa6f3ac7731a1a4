"""Does a request's work, and gives its response whole or as server-sent events.

While no text is certain, comments report the search. Clients skip them, and they keep the
connection open.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from . import limits
from .errors import for_the_client
from .exchange import Exchange
from .reply import Piece, Progress, Reply

_SECONDS_BETWEEN_COMMENTS = 1.0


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
        last = exchange.fail(for_the_client(error))
    for event in last:
        yield event
