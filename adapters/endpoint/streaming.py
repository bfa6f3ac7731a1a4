"""Streams a run as server-sent events.

A chunk cannot be taken back, so text is sent early only where no vote can change it. Until then,
comments report the search; clients skip them, and they keep the connection open.
"""

import json
import time
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from ...nodes.answers.formats import CutOffError
from .errors import for_the_client
from .reply import Completion, reply_of

_SECONDS_BETWEEN_COMMENTS = 1.0


async def server_events(
    run: AsyncGenerator[Any, None], completion: Completion, *, with_usage: bool
) -> AsyncGenerator[str, None]:
    """Turns a run's `updates` and `custom` streams into events.

    A failure before the first event is raised, so that it can still get its HTTP status.
    """
    progress, has_begun = _Progress(), False
    try:
        async for mode, chunk in _with_cut_off_reply(run):
            if not has_begun:
                has_begun = True
                yield _data(completion.delta(role="assistant", content=""))
            if mode == "updates":
                for update in filter(None, chunk.values()):
                    progress.add_update(update)
            elif delta := progress.add_event(chunk):
                yield _data(completion.delta(**delta))
            elif comment := progress.comment():
                yield f": {comment}\n\n"
        for chunk in completion.ending(progress.reply, sent=progress.sent, with_usage=with_usage):
            yield _data(chunk)
    except Exception as error:
        if not has_begun:
            raise
        yield _data(json.dumps(for_the_client(error).body()))
    yield _data("[DONE]")


async def _with_cut_off_reply(run: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    try:
        async for event in run:
            yield event
    except CutOffError as error:
        yield "updates", {"cut off": {"messages": [reply_of(error)]}}


class _Progress:
    """Follows a run, and tells what may be sent of it so far."""

    def __init__(self) -> None:
        self.reply: Any = None
        self.sent = {"reasoning_content": "", "content": ""}
        self._has_one_path = False
        self._held_back = dict.fromkeys(self.sent, "")
        self._characters = 0
        self._next_comment = 0.0

    def add_update(self, update: Mapping[str, Any]) -> None:
        if update.get("task", {}).get("answer_format") == "text":
            self._has_one_path = len([*update.get("wave", []), *update.get("queued", [])]) == 1
        if "messages" in update:
            self.reply = update["messages"][-1]

    def add_event(self, event: Mapping[str, Any]) -> dict[str, str]:
        """Returns the text that the event is certain to add to the reply or to its thinking."""
        if event["type"] != "token":
            return {}
        self._characters += len(event["text"])
        if event["part"] == "thinking":
            key = "reasoning_content"
        elif self._has_one_path and event["part"] == "reasoning":
            key = "content"
        else:
            return {}
        # Neither has space at either end.
        new = self._held_back[key] + event["text"] if self.sent[key] else event["text"].lstrip()
        certain = new.rstrip()
        self._held_back[key] = new[len(certain) :]
        self.sent[key] += certain
        return {key: certain} if certain else {}

    def comment(self) -> str:
        if time.monotonic() < self._next_comment:
            return ""
        self._next_comment = time.monotonic() + _SECONDS_BETWEEN_COMMENTS
        return f"{self._characters} characters decoded"


def _data(text: str) -> str:
    return f"data: {text}\n\n"
