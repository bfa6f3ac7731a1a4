"""The base of the answer formats that are decoded under a grammar."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ....llm_backends.grammars import check_grammar
from ....llm_backends.protocol import Grammar
from ...decoding.transcript import Transcript
from ...decoding.writing import replayed, write
from ...runtime.events import Label
from ...runtime.run import Run
from .base import AnswerFormat, Start


class Constrained(AnswerFormat, ABC):
    """An answer in JSON that is valid by construction."""

    must_be_whole = True

    @abstractmethod
    def grammar(self, run: Run[Any]) -> str:
        """Returns the Lark grammar of all that the model may write."""

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        await run.call(check_grammar, run.backend, self.grammar(run))
        return [Start(is_constrained=True)]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        text = replayed(unstopped(run), start.tokens)
        grammar = Grammar(self.grammar(run), len(text.context))
        await write(run, text, label, grammar=grammar, **options)
        return text

    def same(self, first: str, second: str) -> bool:
        return first == second or _canonical(first) == _canonical(second)

    def probability(self, probs: Sequence[float], start: Start) -> float:
        """Multiplies the tokens' probabilities, of which those that the grammar forced are 1."""
        if start.is_constrained:
            return start.chance * math.prod(probs)
        return super().probability(probs, start)


def unstopped(run: Run[Any]) -> Transcript:
    """Returns an empty transcript without stop strings, which would cut an answer in half."""
    return Transcript(run.tokenizer, run.task["token_ids"], max_tokens=run.settings.max_new_tokens)


def as_json(value: object) -> str:
    """Writes a value as JSON; blank if it holds an infinite number or half a character."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
    except ValueError:
        return ""


def _canonical(text: str) -> str:
    """Spells JSON with its keys in order, and 2.0 as 2."""

    def number(digits: str) -> float:
        return int(value) if (value := float(digits)).is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True)
    except (ValueError, RecursionError):
        return text
