"""JSON that fits `response_schema`. It is decoded under a grammar, and then validated."""

import json
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ...llm_backends.protocol import Grammar
from ..decoding.forks import WIDE_RANKS, Fork
from ..decoding.generate import stream, write
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Update
from .base import Answer, AnswerFormat, Reasoning, Start
from .leaves import Leaf, Root, leaves_of
from .retry_invalid import likeliest_valid
from .schema.faults import Fault, as_json, field_name
from .schema.json_grammar import value_grammar
from .schema.loader import Schema, read_schema, refusal
from .schema.parts import is_impossible, parts_of


class JsonValue(AnswerFormat):
    name = "json"
    must_be_whole = True

    def check(self, run: Run[Any]) -> None:
        read = read_schema(run.settings.response_schema)
        if read.ignored:
            raise refusal(read.ignored[0])
        if is_impossible(parts_of([read.schema])):
            raise refusal("no value fits it")

    def grammar(self, run: Run[Any]) -> str:
        """Returns the Lark grammar of all that the model may write. It may block."""
        # Without a chat template the prompt ends in "A:", which a space follows.
        return value_grammar(schema_of_reply(run), after_space=bool(run.task["stop"]))

    def roots(self, run: Run[Any], text: str) -> list[Root]:
        """Lists the whole values in a text, each with its schema."""
        return [Root((), 0, schema_of_reply(run))]

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        return next(filter(None, (root.fault(text) for root in self.roots(run, text))), None)

    def fault(self, run: Run[Any], text: str) -> Fault | None:
        for leaf in self.leaves(run, text):
            if leaf.is_misquoted(run.task):
                cause = f"at {field_name(leaf.path)}, {leaf.value!r:.300} is no quotation"
                return Fault(cause, leaf.start, leaf.end)
        return self.misfit(run, text)

    def leaves(self, run: Run[Any], text: str) -> list[Leaf]:
        return [] if self.misfit(run, text) else list(leaves_of(text, self.roots(run, text)))

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        await run.call(check_grammar, run.backend, await run.call(self.grammar, run))
        return [Start(is_constrained=True)]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        """Completes `start`. Retries invalid output, except when continuing a fork."""
        if not start.tokens:
            return await self.write_valid(run, [], label, options)
        text = unstopped(run).replay(start.tokens)
        await write(run, text, label, grammar=await self.grammar_of(run, text), **options)
        return text

    async def grammar_of(self, run: Run[Any], text: Transcript) -> Grammar:
        """Returns the grammar for continuing a text. It applies after any words before a call."""
        after_words, _ = self.region(run, text.text) or (0, 0)
        said = text.token_at(after_words) if after_words else 0
        return Grammar(await run.call(self.grammar, run), len(text.context) + said)

    async def write_valid(
        self, run: Run[Any], said: Sequence[Token], label: Label, options: dict[str, Any]
    ) -> Transcript:
        """Writes the likeliest valid text after the words that have been `said` and streamed."""
        grammar = Grammar(await run.call(self.grammar, run), len(run.task["token_ids"]) + len(said))
        options = {**options, "grammar": grammar, "ranks": WIDE_RANKS, "streamed": len(said)}

        async def complete(tokens: Sequence[Token], run: Run[Any] = run.quiet) -> Transcript:
            text = unstopped(run).replay(tokens)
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
            stream(run, text, {**label, "part": "answer"})
        return text

    def objection(self, run: Run[Any], text: Transcript) -> Fault | None:
        """Says where and why a finished text must be retried. It may block."""
        return self.misfit(run, text.text)  # quotations are fixed later, from the sources

    def is_worth_decoding(self, run: Run[Any], text: Transcript, fork: Fork) -> bool:
        """Returns False for a fork of a rejected text that would be rejected too."""
        return True

    async def extract(self, run: Run[Any], reasoning: Reasoning) -> Answer:
        answer = await super().extract(run, reasoning)
        is_valid = not (answer.text and await run.call(self.fault, run, reasoning.text))
        return answer if is_valid else Answer("", answer.span)

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        try:
            return "" if is_cut_off else as_json(json.loads(text))
        except (ValueError, RecursionError):
            return ""

    def same(self, first: str, second: str) -> bool:
        return first == second or _canonical(first) == _canonical(second)

    def probability(self, probs: Sequence[float], start: Start) -> float:
        """Returns the joint probability of the tokens. One that the grammar forced has 1."""
        if start.is_constrained:
            return start.chance * math.prod(probs)
        return super().probability(probs, start)

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        return {"parsed": json.loads(answer) if answer else None, "tool_calls": []}


def schema_of_reply(run: Run[Any]) -> Schema:
    return read_schema(run.settings.response_schema).schema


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
