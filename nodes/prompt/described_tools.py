"""Describes the tools in the prompt, for a model whose chat template does not."""

import json
import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...llm_backends.templates.calls import ToolFormat
from ...llm_backends.templates.chat_format import Turn
from .conversation import alternating

_log = logging.getLogger(__name__)

_EXAMPLE = {"name": "TOOL", "arguments": {"ARGUMENT": "VALUE"}}
_DESCRIPTION = """You can use these tools:
{tools}

If a tool is needed for the user's request, call it like this:
{example}
Otherwise, reply in plain words."""
_CALL = {"function": {"name": "share_price", "arguments": {"company": "Acme"}}}
# Told only in words, a small model never calls. Shown only a call, it does at every question.
_SHOWN = [
    Turn(role="user", content="(An example.) Who painted the Mona Lisa?"),
    Turn(role="assistant", content="Leonardo da Vinci."),
    Turn(
        role="user",
        content="(An example, with a tool that you do not have.) What does a share of Acme cost?",
    ),
    Turn(role="assistant", content="", tool_calls=[_CALL]),
    Turn(role="tool", content="41"),
    Turn(role="assistant", content="It costs 41."),
]


def with_described_tools(
    turns: Sequence[Turn], tools: Sequence[Any], form: ToolFormat
) -> list[Turn]:
    """Adds the tools to the system turn, and rewords the turns that the template would lose."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    text = _DESCRIPTION.format(tools=listed, example=form.write([_EXAMPLE]))
    at = int(turns[0]["role"] == "system")
    rest = turns[at:]
    if not form.template_writes_calls:
        rest = [_as_text(turn, form) for turn in [*_SHOWN, *rest]]
    return alternating([*turns[:at], Turn(role="system", content=text), *rest])


@lru_cache(maxsize=64)
def warn_once(model: str) -> None:
    _log.warning(
        "This model's chat template cannot pass on tools and calls, so they are described in the "
        "prompt. Calls will fit their schemas, but the model may choose them poorly."
    )


def _as_text(turn: Turn, form: ToolFormat) -> Turn:
    if turn["role"] == "tool":
        return Turn(role="user", content=f"<tool_response>\n{turn['content']}\n</tool_response>")
    return Turn(role=turn["role"], content=form.for_the_template(dict(turn))["content"])
