"""LangChain messages in and out."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from .settings import Settings
from .state import Output, Task, Update, Usage

_ROLES = {"system": "system", "human": "user", "ai": "assistant", "tool": "user"}


def to_turns(messages: Sequence[BaseMessage]) -> list[dict[str, str]]:
    """Tool calls and results become text, since many chat templates would drop them."""
    turns: list[dict[str, str]] = []
    for message in messages:
        role = _role(message)
        content = "\n".join(_block_text(block) for block in message.content_blocks)
        if isinstance(message, ToolMessage):
            content = f"Result of {message.name or 'the tool call'}: {content}"
        # Some templates insist that the roles alternate.
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{content}"
        else:
            turns.append({"role": role, "content": content})
    return turns


def last_question(messages: Sequence[BaseMessage]) -> str:
    """What the user last wrote, whatever tools have said since."""
    asked = [m for m in messages if _role(m) == "user" and m.type != "tool"]
    return to_turns(asked[-1:] or messages[-1:])[0]["content"]


def awaits_reply(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and _role(messages[-1]) == "user"


def conclude(
    task: Task,
    settings: Settings,
    *,
    answer: str,
    confidence: float,
    reasoning: str,
    generated_tokens: int,
) -> Update:
    """The output that all methods share, with the one reply if the input was a conversation."""
    usage = Usage(prompt_tokens=len(task["token_ids"]), generated_tokens=generated_tokens)
    output = Output(answer=answer, confidence=confidence, reasoning=reasoning, usage=usage)
    return (
        {**output, "messages": [_reply(output, settings)]} if task["from_messages"] else {**output}
    )


def _reply(output: Output, settings: Settings) -> AIMessage:
    content, reasoning, usage = output["answer"], output["reasoning"].strip(), output["usage"]
    if settings.reply == "full" and reasoning not in ("", content):
        content = f"{reasoning}\n\n{settings.answer_template.strip()} {content}"
    return AIMessage(
        content,
        # The messages stream tells by the id that a parent passing the reply on is no new message.
        id=str(uuid.uuid4()),
        response_metadata={"answer": output["answer"], "confidence": output["confidence"]},
        usage_metadata={
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["generated_tokens"],
            "total_tokens": usage["prompt_tokens"] + usage["generated_tokens"],
        },
    )


def _role(message: BaseMessage) -> str:
    kind = getattr(message, "role", message.type)
    kind = kind.removesuffix("MessageChunk").lower()
    if kind not in _ROLES and kind not in _ROLES.values():
        raise ValueError(f"A message with the role {kind!r} cannot be given to the model.")
    return _ROLES.get(kind, kind)


def _block_text(block: Mapping[str, Any]) -> str:
    match block:
        case {"type": "text" | "text-plain", "text": text}:
            return text
        case {"type": "reasoning"}:
            return block.get("reasoning", "")
        case {"type": "tool_call", "name": name, "args": args}:
            return (
                f"I call the tool {name} with {json.dumps(args, ensure_ascii=False, default=str)}"
            )
    kind = block.get("value", block).get("type", block["type"])
    raise ValueError(f"A message holds content of type {kind!r}, but the model reads only text.")
