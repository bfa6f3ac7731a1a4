"""The kinds of answer that a run can give."""

from collections.abc import Mapping
from typing import Any

from .base import Answer, AnswerFormat, CutOffError, Extractor, Reasoning, Start, Text
from .code import Code
from .json import JsonValue, unstopped
from .labels import Labels
from .short import ShortAnswer, answer_room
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
