"""POST /v1/responses."""

import json
import uuid
from collections.abc import Sequence
from itertools import count
from typing import Any

from openai.types.responses import Response

from ...graphs import ReasoningGraph
from ..stream_filter import CONTENT, REASONING
from .chat import chat_jobs, function_of
from .errors import ApiError
from .exchange import Exchange, data
from .kept_items import KeptItems
from .reply import Piece, Reply
from .responses_request import ResponsesRequest
from .responses_tools import Toolbox

_Object = dict[str, Any]


class Responses(Exchange):
    """A whole response is made of the items that its events would have announced."""

    prompt_field = "input"

    def __init__(
        self, graph: ReasoningGraph[Any], given: ResponsesRequest, kept: KeptItems
    ) -> None:
        self._tools, self._kept = Toolbox(given.tools or []), kept
        asked = given.as_chat(self._tools, kept)
        super().__init__(asked, chat_jobs(graph, asked, prefers_own_text=True), "resp_")
        self._given, self._numbers = given, count()
        self._items: list[_Object] = []
        self._part: _Object | None = None
        """The text of the last item, while that is open."""

    def whole(self, replies: Sequence[Reply]) -> str:
        [reply] = replies
        for part, text in ((REASONING, reply.reasoning), (CONTENT, reply.content)):
            if text:
                self.go_on(0, Piece(part, text))
        self.finish(0, reply)
        return json.dumps(self._finished(reply))

    def begin(self, index: int) -> list[str]:
        response = self._response(status="in_progress")
        return [self._event(name, response=response) for name in ("created", "in_progress")]

    def go_on(self, index: int, piece: Piece) -> list[str]:
        kind = "output_text" if piece.part == CONTENT else "reasoning_text"
        events = [] if self._part and self._part["type"] == kind else self._open(kind)
        assert self._part
        self._part["text"] += piece.text
        return [*events, self._of_part(f"{kind}.delta", delta=piece.text)]

    def finish(self, index: int, reply: Reply) -> list[str]:
        events = [] if reply.content or reply.calls else self._open("output_text")
        if self._part and self._part["type"] == "output_text" and reply.steps is not None:
            self._part["logprobs"] = [step.as_json() for step in reply.steps]
        events += self._close("incomplete" if reply.finish_reason == "length" else "completed")
        for call in reply.calls:
            function = function_of(call)
            if name := self._tools.names.get(call["name"]):  # the server may have tools of its own
                function |= name.model_dump(exclude_none=True)
            item = {"type": "function_call", "call_id": call["id"], **function, "arguments": ""}
            events.append(self._add("fc", item))
            self._items[-1].update(function, status="completed")
            events += [
                self._of_item("function_call_arguments.delta", delta=function["arguments"]),
                self._of_item("function_call_arguments.done", **function),
                self._done(),
            ]
        return events

    def close(self, replies: Sequence[Reply]) -> list[str]:
        response = self._finished(replies[0])
        return [self._event(response["status"], response=response)]

    def fail(self, error: ApiError) -> list[str]:
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        response = self._response(status="failed", error={"code": code, "message": str(error)})
        # The `openai` client raises only for an event that has an `error`.
        return [self._event("failed", response=response, **error.body())]

    def _open(self, kind: str) -> list[str]:
        events = self._close("completed")
        if kind == "output_text":
            events.append(self._add("msg", {"type": "message", "role": "assistant", "content": []}))
            self._part = {"type": kind, "text": "", "annotations": [], "logprobs": []}
        else:
            events.append(self._add("rs", {"type": "reasoning", "summary": [], "content": []}))
            self._part = {"type": kind, "text": ""}
        self._items[-1]["content"].append(self._part)
        return [*events, self._of_part("content_part.added", part=self._part)]

    def _close(self, status: str) -> list[str]:
        if not (part := self._part):
            return []
        events = [
            self._of_part(f"{part['type']}.done", text=part["text"]),
            self._of_part("content_part.done", part=part),
        ]
        self._items[-1]["status"], self._part = status, None
        return [*events, self._done()]

    def _done(self) -> str:
        if self._given.store is not False:
            self._kept.keep(self._items[-1])
        return self._of_whole_item("done")

    def _add(self, prefix: str, item: _Object) -> str:
        self._items.append({**item, "id": f"{prefix}_{uuid.uuid4().hex}", "status": "in_progress"})
        return self._of_whole_item("added")

    def _of_whole_item(self, name: str) -> str:
        last = len(self._items) - 1
        return self._event(f"output_item.{name}", output_index=last, item=self._items[last])

    def _of_item(self, name: str, /, **fields: object) -> str:
        last = len(self._items) - 1
        return self._event(name, output_index=last, item_id=self._items[last]["id"], **fields)

    def _of_part(self, name: str, **fields: object) -> str:
        if name.startswith("output_text"):
            fields["logprobs"] = []
        return self._of_item(name, content_index=0, **fields)

    def _event(self, name: str, /, **fields: object) -> str:
        event = {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}
        return f"event: {event['type']}\n{data(json.dumps(event))}"

    def _finished(self, reply: Reply) -> _Object:
        is_cut_off = reply.finish_reason == "length"
        usage = {
            "input_tokens": reply.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": reply.prompt_tokens + reply.generated_tokens,
        }
        return self._response(
            status="incomplete" if is_cut_off else "completed",
            incomplete_details={"reason": "max_output_tokens"} if is_cut_off else None,
            usage=usage,
            **reply.verdict,
        )

    def _response(self, **fields: object) -> _Object:
        given = self._given
        response = {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": given.model,
            "output": self._items,
            "error": None,
            "instructions": given.instructions,
            "max_output_tokens": given.max_output_tokens,
            "parallel_tool_calls": getattr(given, "parallel_tool_calls", None) is not False,
            "tool_choice": "auto",
            "tools": [],
            **fields,
        }
        return {
            **Response.model_validate(response).to_dict(mode="json"),
            "created_at": self.created,
            # As they were given, which may be in a form that the `openai` package does not know.
            "tool_choice": given.tool_choice or "auto",
            "tools": self._tools.offered,
        }
