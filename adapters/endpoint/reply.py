"""Writes a graph's reply in OpenAI's shapes, whole or in chunks."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from ...nodes.answers.conclusion import VERDICT
from ...nodes.answers.formats import CutOffError


class Completion:
    """The response to one request. All its chunks have the same id and time."""

    def __init__(self, model: str) -> None:
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, reply: AIMessage) -> str:
        message = {"role": "assistant", "refusal": None, **_message(reply)}
        reason = reply.response_metadata["finish_reason"]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        fields = {"choices": [choice], "usage": _usage(reply), **_verdict(reply)}
        whole = ChatCompletion.model_validate({**self._head, "object": "chat.completion", **fields})
        return whole.to_json(indent=None)

    def delta(self, **delta: object) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def ending(self, reply: AIMessage, *, sent: Mapping[str, str], with_usage: bool) -> list[str]:
        """Returns a stream's last chunks. `sent` is the text that each field has had so far."""
        if not reply.text.startswith(sent["content"]):
            raise RuntimeError("The reply does not begin with the text that was streamed.")
        message = _message(reply)
        message |= {key: (message.get(key) or "")[len(text) :] for key, text in sent.items()}
        for index, call in enumerate(message.get("tool_calls", [])):
            call["index"] = index
        last = {"index": 0, "delta": {}, "finish_reason": reply.response_metadata["finish_reason"]}
        return [
            *(self.delta(**{key: value}) for key, value in message.items() if value),
            self._chunk(choices=[last], **_verdict(reply)),
            *([self._chunk(choices=[], usage=_usage(reply))] if with_usage else []),
        ]

    def _chunk(self, **fields: object) -> str:
        chunk = {**self._head, "object": "chat.completion.chunk", **fields}
        return ChatCompletionChunk.model_validate(chunk).to_json(indent=None)


def reply_of(error: CutOffError) -> AIMessage:
    """Returns the reply that stands for a call or an object that was cut off."""
    if error.reply is None:  # it comes from a graph inside the one that is served
        raise error
    return error.reply


def _message(reply: AIMessage) -> dict[str, Any]:
    message: dict[str, Any] = {}
    if reasoning := reply.additional_kwargs.get("reasoning_content"):
        message["reasoning_content"] = reasoning
    message["content"] = str(reply.text) if reply.text or not reply.tool_calls else None
    for call in reply.tool_calls:
        function = {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}
        message.setdefault("tool_calls", []).append(
            {"id": call["id"], "type": "function", "function": function}
        )
    return message


def _verdict(reply: AIMessage) -> dict[str, Any]:
    return {key: reply.response_metadata[key] for key in VERDICT if key in reply.response_metadata}


def _usage(reply: AIMessage) -> dict[str, int]:
    usage = reply.usage_metadata
    assert usage
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
    }
