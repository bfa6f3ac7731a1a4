"""JSON that fits `response_schema`. It is decoded under a grammar, and then validated."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ...llm_backends.protocol import Grammar
from ..decoding.fork_search import fork_search
from ..decoding.forks import WIDE_RANKS, Fork, forks_of
from ..decoding.generate import stream, write
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Update
from .base import Answer, AnswerFormat, Reasoning, Start
from .leaves import Leaf, Root, leaves_of
from .schema.faults import Fault, as_json, field_name
from .schema.json_grammar import value_grammar
from .schema.loader import Schema, read_schema, refusal
from .schema.parts import is_impossible, parts_of

_MAX_FORKS_BY_WAVE = (1, 2, 4, 8, 16)
"""How many forks of an invalid text are decoded together, in turn. The first is usually enough."""


class _Attempt(NamedTuple):
    text: Transcript
    fault: Fault | None
    place: int
    """Where it forked, or -1 for the first text."""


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
        # Without a chat template the prompt ends in "Answer:", which a space follows.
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

    async def trial(self, run: Run[Any], start: Start, least: float) -> tuple[float, int]:
        if not start.is_constrained or start.chance < least:
            return 0.0, 0
        text = unstopped(run).replay(start.tokens)

        def chance() -> float:
            return self.probability([token.prob for token in text.received], start)

        grammar = await self.grammar_of(run, text)
        await write(run, text, {"part": "answer"}, pause=lambda: chance() < least, grammar=grammar)
        return chance() * (text.finish_reason == "stop"), len(text.tokens)

    async def grammar_of(self, run: Run[Any], text: Transcript) -> Grammar:
        """Returns the grammar for continuing a text. It applies after any words before a call."""
        after_words = self.words_before(run, text.text)
        said = text.token_at(after_words) if after_words else 0
        return Grammar(await run.call(self.grammar, run), len(text.context) + said)

    def words_before(self, run: Run[Any], text: str) -> int:
        """Counts the characters that precede the part which the grammar holds."""
        return 0

    async def write_valid(
        self, run: Run[Any], said: Sequence[Token], label: Label, options: dict[str, Any]
    ) -> Transcript:
        """Writes the likeliest valid text after the words that have been `said` and streamed.

        If the first text is invalid, its forks are tried, those inside the faulty value first.
        The first text stays if none of them is valid.
        """
        grammar = Grammar(await run.call(self.grammar, run), len(run.task["token_ids"]) + len(said))
        options = {**options, "grammar": grammar, "ranks": WIDE_RANKS, "streamed": len(said)}

        async def attempt(run: Run[Any], tokens: Sequence[Token], place: int) -> _Attempt:
            text = unstopped(run).replay(tokens)
            await write(run, text, label, **options)
            is_whole = text.finish_reason != "length"
            fault = await run.call(self.objection, run, text) if is_whole else None
            return _Attempt(text, fault, place)

        async def forks_up_to_the_fault(failed: _Attempt) -> list[tuple[bool, Fork]]:
            """Pairs each fork with whether it is inside the faulty value."""
            text, fault, after = failed
            if not fault:
                return []
            # A number is ended by the token after it, so a fork just past the fault may mend it.
            return [
                (text.offset_of(fork.place + 1) > fault.start, fork)
                for fork in forks_of(text)
                if after < fork.place and text.offset_of(fork.place) <= fault.end
                if self.is_worth_decoding(run, text, fork)
            ]

        first = await attempt(run, said, -1)
        valid, tried = await fork_search(
            run,
            await forks_up_to_the_fault(first),
            complete=lambda start: attempt(run.quiet, start[1].tokens, start[1].place),
            passes=lambda one: one.text.finish_reason == "stop" and not one.fault,
            budget=_MAX_FORKS_BY_WAVE,
            rank=lambda start: (start[0], start[1].chance),
            expand=forks_up_to_the_fault,
        )
        text = valid[0].text if valid else first.text
        spent = len(first.text.tokens) + sum(len(one.text.tokens) - one.place for one in tried)
        text.discarded = spent - len(text.tokens)
        if valid:  # the first text has been streamed, and cannot be taken back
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
    limit, ends_loops = run.settings.token_limit, run.task.get("is_open_ended", False)
    return Transcript(run.tokenizer, run.task["token_ids"], max_tokens=limit, ends_loops=ends_loops)


def room_for_an_object(prompt_tokens: int) -> int:
    """Returns the limit if the user has set none: ample for a list of all that the prompt holds."""
    return 2048 + 4 * prompt_tokens


def _canonical(text: str) -> str:
    """Rewrites JSON with its keys sorted, and 2.0 as 2."""

    def number(digits: str) -> float:
        return int(value) if (value := float(digits)).is_integer() else value

    try:
        return json.dumps(json.loads(text, parse_float=number), sort_keys=True)
    except (ValueError, RecursionError):
        return text
