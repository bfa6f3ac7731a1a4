"""A short answer, such as a number or a name, that follows from reasoning."""

from typing import Any

from ..runtime.run import Run
from ..text import equivalence
from . import short_answer as extraction
from .answer import Answer, Reasoning
from .base import AnswerFormat


class ShortAnswer(AnswerFormat):
    name = "short"
    has_parts = False
    follows_reasoning = is_voted_on = True

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        return await extraction.extract(run, reasoning)

    def same(self, first: str, second: str) -> bool:
        return equivalence.same_answer(first, second)

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        reasoning = written.strip()
        if reasoning in ("", answer):
            return answer, ""
        if run.settings.reply != "full":
            return answer, run.chat.without_thinking_tags(reasoning)
        return f"{reasoning}\n\n{run.settings.answer_template.strip()} {answer}", ""
