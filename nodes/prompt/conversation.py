"""Reads LangChain messages as turns, and rearranges them for what a chat template accepts."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from ...llm_backends.templates.calls import ToolFormat
from ...llm_backends.templates.chat_format import Turn
from ..runtime.state import Origin
from ..text import english

REWORDINGS = tuple(text.partition("{")[0] for text in (english.TOOL_CALL, english.TOOL_RESULT))
"""How a call and a result begin when they are given to a model as plain text."""

_ROLES = {
    "system": "system",
    "developer": "system",
    "human": "user",
    "ai": "assistant",
    "tool": "tool",
}
# Anthropic's tool_use blocks repeat the message's calls.
_NOT_CONTENT = ("tool_call", "invalid_tool_call", "tool_use", "reasoning")
# Neither a closing tag nor a part of a path.
_THINKING_SWITCH = re.compile(r"(?:/no_think|(?<![\w<\[/.])/think)(?![\w/>-]|\.\w)", re.ASCII)
# Stands for the user before the assistant's greeting. Some templates refuse an empty turn.
_NOTHING_SAID = "..."
_log = logging.getLogger(__name__)

_EXAMPLE_CALL = {"name": "TOOL", "arguments": {"ARGUMENT": "VALUE"}}


def to_turns(messages: Sequence[BaseMessage]) -> list[Turn]:
    """Returns a turn for each message, with its tool calls or the call that it answers.

    An empty message is left out, unless it is the user's and asks the assistant to go on.
    """
    turns = list(map(_turn, messages))
    kept = [t for t in turns if t["content"].strip() or t.keys() - {"role", "content"}]
    if turns and turns[-1]["role"] == "user" and (not kept or kept[-1]["role"] == "assistant"):
        kept.append(turns[-1])
    if kept and all(turn["role"] == "system" for turn in kept):
        kept[-1]["role"] = "user"
    return kept


def as_text_turns(turns: Sequence[Turn], *, with_reasoning: bool = True) -> list[Turn]:
    """Rewords tool calls and results as plain text, for a model that has no format for them."""
    return alternating(
        Turn(
            role="user" if turn["role"] == "tool" else turn["role"],
            content=_as_text(turn if with_reasoning else {**turn, "reasoning_content": ""}),
        )
        for turn in turns
    )


def with_stray_results_as_text(turns: Sequence[Turn]) -> list[Turn]:
    """Rewords each tool's result that follows no call, which a template may refuse or leave out."""
    kept, follows_calls = list[Turn](), False
    for turn in turns:
        if turn["role"] != "tool":
            follows_calls = "tool_calls" in turn
        kept += as_text_turns([turn]) if turn["role"] == "tool" and not follows_calls else [turn]
    return alternating(kept)


def thinking_switch(system_prompt: str | None, turns: Sequence[Turn]) -> dict[str, bool]:
    """Returns the template's variable that the last /think or /no_think sets, if there is one."""
    said = (turn["content"] for turn in turns if turn["role"] in ("system", "user"))
    switches = _THINKING_SWITCH.findall("\n".join([system_prompt or "", *said]))
    return {"enable_thinking": switches[-1] == "/think"} if switches else {}


def without_overruled_switches(turns: Sequence[Turn], switch: Mapping[str, bool]) -> list[Turn]:
    """Removes from the system turn any /think or /no_think that a later one overrules."""
    last = "/think" if switch.get("enable_thinking") else "/no_think"

    def kept(found: re.Match[str]) -> str:
        return found[0] if found[0] == last else ""

    return [
        {**turn, "content": _THINKING_SWITCH.sub(kept, turn["content"])}
        if switch and turn["role"] == "system"
        else turn
        for turn in turns
    ]


def uses_tools(turns: Sequence[Turn]) -> bool:
    return any(turn["role"] == "tool" or "tool_calls" in turn for turn in turns)


def call_id(source: object) -> str:
    """Makes an id of nine letters and digits, the only kind that Mistral's templates accept."""
    return hashlib.sha256(repr(source).encode()).hexdigest()[:9]


def last_question(turns: Sequence[Turn]) -> str:
    """Returns what the user last wrote, whatever tools have said since."""
    return _as_text(next((turn for turn in reversed(turns) if turn["role"] == "user"), turns[-1]))


def awaits_reply(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and _role(messages[-1]) in ("user", "tool")


def texts_told(messages: Sequence[BaseMessage]) -> Iterator[tuple[str, Origin]]:
    """Yields the text of each message that is not the model's own, and where it came from."""
    for index, message in enumerate(messages):
        if _role(message) != "assistant" and "".join(texts := _texts(message)).strip():
            joins = [end - 1 for end in accumulate(len(text) + 1 for text in texts[:-1])]
            origin = Origin(message=index, joins=joins) if joins else Origin(message=index)
            yield "\n".join(texts), origin


def _texts(message: BaseMessage) -> list[str]:
    blocks: list[Any] = message.content_blocks
    return [_block_text(block) for block in blocks if _kind(block) not in _NOT_CONTENT]


def _turn(message: BaseMessage) -> Turn:
    blocks: list[Any] = message.content_blocks
    turn = Turn(role=_role(message), content="\n".join(_texts(message)))
    if thoughts := [block.get("reasoning", "") for block in blocks if block["type"] == "reasoning"]:
        turn["reasoning_content"] = "\n".join(thoughts)
    calls = [block for block in blocks if block["type"] == "tool_call"]
    if calls := [*calls, *getattr(message, "invalid_tool_calls", ())]:
        turn["tool_calls"] = list(map(_call, calls))
    if isinstance(message, ToolMessage):
        turn["tool_call_id"], turn["name"] = call_id(message.tool_call_id), message.name or ""
    return turn


def _call(block: Mapping[str, Any]) -> dict[str, Any]:
    arguments = json.loads(json.dumps(block["args"] or {}, default=str))
    if not isinstance(arguments, dict):  # templates need an object
        arguments = {"invalid_json": arguments}
    function = {"name": block["name"] or "unknown", "arguments": arguments}
    return {"type": "function", "id": call_id(block.get("id")), "function": function}


def _as_text(turn: Turn) -> str:
    if turn["role"] == "tool":
        return english.TOOL_RESULT.format(turn.get("name") or english.UNNAMED_TOOL, turn["content"])
    calls = (
        english.TOOL_CALL.format(one["name"], json.dumps(one["arguments"], ensure_ascii=False))
        for one in (call["function"] for call in turn.get("tool_calls", []))
    )
    return "\n".join(filter(None, [turn.get("reasoning_content"), turn["content"], *calls]))


def _role(message: BaseMessage) -> str:
    kind = getattr(message, "role", message.type)
    kind = kind.removesuffix("MessageChunk").lower()
    if kind not in _ROLES and kind not in _ROLES.values():
        raise ValueError(f"A message with the role {kind!r} cannot be given to the model.")
    return _ROLES.get(kind, kind)


def _kind(block: Mapping[str, Any]) -> str:
    return block.get("value", block).get("type", block["type"])


def _block_text(block: Mapping[str, Any]) -> str:
    match block:
        case {"type": "text" | "text-plain", "text": text}:
            return text
    kind = _kind(block)
    raise ValueError(f"A message holds content of type {kind!r}, but the model reads only text.")


def alternating(turns: Iterable[Turn]) -> list[Turn]:
    """Joins neighbouring turns of one role, as some templates insist that the roles alternate."""
    merged: list[Turn] = []
    for turn in turns:
        if merged and merged[-1]["role"] == turn["role"] and not uses_tools([merged[-1]]):
            turn = turn.copy()
            turn["content"] = f"{merged.pop()['content']}\n\n{turn['content']}"
        merged.append(turn)
    return merged


def shapes(turns: list[Turn]) -> Iterator[list[Turn]]:
    """Yields a conversation as it is, and then rearranged more and more for strict templates."""
    yield turns
    # Mistral's templates refuse words beside a call. Only here is anything left out.
    wordless: list[Turn] = [{**t, "content": ""} if "tool_calls" in t else t for t in turns]
    # Qwen's refuse a later system turn, and Gemma's any.
    for version, with_system in product((turns, wordless), (True, False)):
        systems_first = alternating(sorted(version, key=lambda turn: turn["role"] != "system"))
        yield _strict(version, with_system=with_system)
        yield _strict(systems_first, with_system=with_system)


def _strict(turns: Sequence[Turn], *, with_system: bool) -> list[Turn]:
    """Starts and ends with the user, who also takes over any system turn but an opening one."""
    opening = list(turns[: with_system and turns[0]["role"] == "system"])
    rest: list[Turn] = [
        {**turn, "role": "user"} if turn["role"] == "system" else turn
        for turn in turns[len(opening) :]
    ]
    if not rest or rest[0]["role"] != "user":
        rest.insert(0, Turn(role="user", content=_NOTHING_SAID))
    if rest[-1]["role"] == "assistant":
        rest.append(Turn(role="user", content=_NOTHING_SAID))
    return opening + alternating(rest)


def with_described_tools(
    turns: Sequence[Turn], tools: Sequence[Any], form: ToolFormat
) -> list[Turn]:
    """Adds the tools to the system turn, and rewords the turns that the template would lose."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    text = english.TOOLS.format(tools=listed, example=form.write([_EXAMPLE_CALL]))
    at = int(turns[0]["role"] == "system")
    rest = turns[at:]
    if not form.template_writes_calls:
        # Told only in words, a small model never calls. Shown only a call, it always does.
        examples: list[Any] = english.TOOL_EXAMPLES
        rest = [_with_written_calls(turn, form) for turn in [*examples, *rest]]
    return alternating([*turns[:at], Turn(role="system", content=text), *rest])


@lru_cache(maxsize=64)
def warn_once(model: str) -> None:
    _log.warning(
        "This model's chat template cannot pass on tools and calls, so they are described in the "
        "prompt. Calls will fit their schemas, but the model may choose them poorly."
    )


def _with_written_calls(turn: Turn, form: ToolFormat) -> Turn:
    if turn["role"] == "tool":
        return Turn(role="user", content=f"<tool_response>\n{turn['content']}\n</tool_response>")
    return Turn(role=turn["role"], content=form.for_the_template(dict(turn))["content"])
