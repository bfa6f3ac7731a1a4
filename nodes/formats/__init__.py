"""The kinds of answer that a run can give, one to a file."""

from collections.abc import Mapping
from typing import Any

from .answer import Answer, Extractor, Reasoning
from .base import AnswerFormat, CutOffError, Start
from .code import Code
from .constrained import unstopped
from .json_value import JsonValue
from .labels import Labels
from .short import ShortAnswer
from .short_answer import answer_room
from .text import Text
from .tools import ToolCalls

__all__ = [
    "Answer",
    "AnswerFormat",
    "CutOffError",
    "Extractor",
    "JsonValue",
    "Reasoning",
    "Start",
    "answer_room",
    "format_of",
    "unstopped",
]

_FORMATS = {
    form.name: form for form in (ShortAnswer(), Code(), Text(), Labels(), JsonValue(), ToolCalls())
}


def format_of(task_or_output: Mapping[str, Any]) -> AnswerFormat:
    return _FORMATS[task_or_output.get("answer_format", "short")]
