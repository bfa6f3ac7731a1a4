"""Conversation and open writing: the model's own reply, with nothing appended."""

from typing import Any

from ..runtime.run import Run
from .base import AnswerFormat


class Text(AnswerFormat):
    name = "text"

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        return True
