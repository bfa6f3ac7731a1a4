"""POST /v1/chat/completions."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from openai.types.chat import ChatCompletion, ChatCompletionChunk

from ...graphs import ReasoningGraph
from .exchange import DONE, Exchange, data
from .messages import to_langchain
from .reply import Piece, Progress, Reply, run_graph
from .request import ChatRequest


def chat_jobs(
    graph: ReasoningGraph[Any], asked: ChatRequest, *, prefers_own_text: bool
) -> list[Callable[[], Progress]]:
    # Probabilities say little about an answer that has been taken out of its reasoning.
    defaults = {"reply": "own"} if prefers_own_text or asked.ranks is not None else {}
    each, steering = asked.applied_to(graph, defaults)
    given = {"messages": to_langchain(asked.messages)}
    run = partial(run_graph, graph, is_streamed=bool(asked.stream), top_logprobs=asked.ranks)
    return [partial(run, given, settings, steering) for settings in each]


class Chat(Exchange):
    prompt_field = "messages"

    def __init__(self, graph: ReasoningGraph[Any], asked: ChatRequest) -> None:
        super().__init__(asked, chat_jobs(graph, asked, prefers_own_text=False), "chatcmpl-")
        self._head = {"id": self.id, "created": self.created, "model": asked.model}

    def whole(self, replies: Sequence[Reply]) -> str:
        choices = [
            {
                **_ending(index, reply),
                "message": _message(reply),
                **(reply.verdict if index else {}),
            }
            for index, reply in enumerate(replies)
        ]
        fields = {"choices": choices, "usage": self.usage(replies), **replies[0].verdict}
        whole = ChatCompletion.model_validate({**self._head, "object": "chat.completion", **fields})
        return whole.to_json(indent=None)

    def begin(self, index: int) -> list[str]:
        return [self._delta(index, role="assistant", content="")]

    def go_on(self, index: int, piece: Piece) -> list[str]:
        return [self._delta(index, **{piece.part: piece.text})]

    def finish(self, index: int, reply: Reply) -> list[str]:
        calls = [{**_call(call), "index": place} for place, call in enumerate(reply.calls)]
        last = self._chunk(choices=[{**_ending(index, reply), "delta": {}}], **reply.verdict)
        return [self._delta(index, tool_calls=calls), last] if calls else [last]

    def close(self, replies: Sequence[Reply]) -> list[str]:
        return [
            *[self._chunk(choices=[], usage=self.usage(replies))] * self.asked.wants_usage,
            DONE,
        ]

    def _delta(self, index: int, /, **delta: object) -> str:
        return self._chunk(choices=[{"index": index, "delta": delta, "finish_reason": None}])

    def _chunk(self, **fields: object) -> str:
        chunk = {**self._head, "object": "chat.completion.chunk", **fields}
        return data(ChatCompletionChunk.model_validate(chunk).to_json(indent=None))


def _ending(index: int, reply: Reply) -> dict[str, Any]:
    steps = None if reply.steps is None else {"content": [step.as_json() for step in reply.steps]}
    return {"index": index, "finish_reason": reply.finish_reason, "logprobs": steps}


def _message(reply: Reply) -> dict[str, Any]:
    content = reply.content if reply.content or not reply.calls else None
    message: dict[str, Any] = {"role": "assistant", "refusal": None, "content": content}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = list(map(_call, reply.calls))
    return message


def function_of(call: Mapping[str, Any]) -> dict[str, str]:
    return {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    return {"id": call["id"], "type": "function", "function": function_of(call)}
