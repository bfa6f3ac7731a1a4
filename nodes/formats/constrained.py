"""The base of the answer formats that are decoded under a grammar."""

import json
import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ...llm_backends.protocol import Grammar
from ..decoding.forks import WIDE_RANKS, Fork
from ..decoding.generate import replayed, write
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from .answer import Answer, Reasoning
from .base import AnswerFormat, Start
from .leaves import Leaf, Root, leaves_of
from .retry_invalid import likeliest_valid
from .schema.faults import Fault


class Constrained(AnswerFormat, ABC):
    """An answer in JSON. A grammar holds it close to its schema, and it is then validated."""

    must_be_whole = True

    @abstractmethod
    def grammar(self, run: Run[Any]) -> str:
        """Returns the Lark grammar of all that the model may write. It may block."""

    @abstractmethod
    def roots(self, run: Run[Any], text: str) -> list[Root]:
        """Lists the whole JSON values in a text."""

    def leaves(self, run: Run[Any], text: str) -> list[Leaf]:
        return [] if self.misfit(run, text) else list(leaves_of(text, self.roots(run, text)))

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        await run.call(check_grammar, run.backend, await run.call(self.grammar, run))
        return [Start(is_constrained=True)]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Completes `start`. A text that is invalid gives way, unless it is itself a fork."""
        if not start.tokens:
            return await self.write_valid(run, [], label, options)
        text = replayed(unstopped(run), start.tokens)
        await write(run, text, label, grammar=await self.grammar_of(run, text), **options)
        return text

    async def grammar_of(self, run: Run[Any], text: Transcript) -> Grammar:
        """Returns the grammar under which a text goes on. It starts after any words."""
        after_words, _ = self.region(run, text.text) or (0, 0)
        said = bisect_right([*accumulate(map(len, text.pieces))], after_words) if after_words else 0
        return Grammar(await run.call(self.grammar, run), len(text.context) + said)

    async def write_valid(
        self, run: Run[Any], said: Sequence[Token], label: Label, options: dict[str, Any]
    ) -> Transcript:
        """Writes the likeliest valid text after the words that have been `said` and streamed."""
        grammar = Grammar(await run.call(self.grammar, run), len(run.task["token_ids"]) + len(said))
        options = {**options, "grammar": grammar, "ranks": WIDE_RANKS, "streamed": len(said)}

        async def complete(tokens: Sequence[Token], run: Run[Any] = run.quiet) -> Transcript:
            text = replayed(unstopped(run), tokens)
            await write(run, text, label, **options)
            return text

        async def fault_in(text: Transcript) -> Fault | None:
            is_whole = text.finish_reason != "length"
            return await run.call(self.objection, run, text) if is_whole else None

        first = await complete(said, run)
        is_worth = partial(self.is_worth_decoding, run)
        text, spent = await likeliest_valid(run, first, complete, fault_in, is_worth)
        text.discarded = spent - len(text.tokens)
        if text is not first:  # the first has been streamed, and cannot be taken back
            await write(run.unrecorded, text, {**label, "part": "answer"})
        return text

    def objection(self, run: Run[Any], text: Transcript) -> Fault | None:
        """Says where and why a finished text should give way to another. It may block."""
        return self.misfit(run, text.text)  # a missing quotation is left to the search of spans

    def is_worth_decoding(self, run: Run[Any], text: Transcript, fork: Fork) -> bool:
        """Tells whether a fork of a text that has to give way could take its place."""
        return True

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        answer = await super().extract(run, reasoning)
        is_valid = not (answer.text and await run.call(self.fault, run, reasoning.text))
        return answer if is_valid else Answer("", answer.span)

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


def _canonical(text: str) -> str:
    """Spells JSON with its keys in order, and 2.0 as 2."""

    def number(digits: str) -> float:
        return int(value) if (value := float(digits)).is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True)
    except (ValueError, RecursionError):
        return text
