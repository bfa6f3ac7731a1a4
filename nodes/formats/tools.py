"""A turn with tools: calls that fit their schemas, or else the model's own reply."""

import json
import logging
import math
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ...llm_backends.templates.calls import Call, PlacedCall, words_before_calls
from ...llm_backends.templates.notations import Spans
from ..decoding.forks import WIDE_RANKS, Fork
from ..decoding.generate import new_transcript, peek, write
from ..decoding.score import token_probs
from ..decoding.transcript import Transcript
from ..prompt.conversation import call_id
from ..prompt.instructions import callable_tools
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Update
from ..text import Span
from .base import Start
from .error_location import spans_pointed_at
from .json import JsonValue, schema_of_reply
from .leaves import Root
from .schema.faults import Fault, as_json, read_json
from .schema.json_grammar import value_grammar
from .schema.loader import Schema, read_schema
from .schema.parts import each, parts_of, property_parts, types_of
from .schema.tool_grammar import calls_grammar
from .schema.validator import first_error

_log = logging.getLogger(__name__)
_TAG_OF_A_CALL = re.compile(r"[<\[].*(tool|function).*[>\]]", re.IGNORECASE)


class ToolCalls(JsonValue):
    """A turn whose answer is a JSON list of calls, or else the text of a reply."""

    name = "tools"
    calls_tools = True

    def check(self, run: Run[Any]) -> None:
        """Refuses a tool that is past a limit. A malformed keyword in one is only left out."""
        if run.settings.response_schema is not None:
            super().check(run)
        for function in callable_tools(run.settings):
            with _naming(function["name"]):
                if ignored := read_schema(function["parameters"]).ignored:
                    _warn_once(function["name"], ignored[0])

    def grammar(self, run: Run[Any]) -> str:
        settings = run.settings
        may_reply = settings.response_schema is not None and settings.tool_choice == "auto"
        reply, parallel = schema_of_reply(run) if may_reply else None, settings.parallel_tool_calls
        return calls_grammar(_schemas(run), reply, run.chat, run.tokenizer, parallel=parallel)

    def roots(self, run: Run[Any], text: str) -> list[Root]:
        calls, schemas = _find_calls(run, text)[1], _schemas(run)
        if not calls and run.settings.response_schema is not None:
            return [Root((), len(run.chat.reply_header), schema_of_reply(run))]
        roots = []
        for index, (call, start, spans) in enumerate(calls):
            name, parsed = call["name"], (call["arguments"], spans) if spans else None
            roots.append(Root((index, "args"), start, schemas[name], parsed, name))
        return roots

    def objection(self, run: Run[Any], text: Transcript) -> Fault | None:
        """Also rejects a call that an agent's rollback has tried, or finds too unlikely."""
        if fault := super().objection(run, text):
            return fault
        tried = [Tried(**one) for one in run.steering.get("tried", [])]
        for placed in _find_calls(run, text.text)[1]:
            name = placed.call["name"]
            if ends := [end for one in tried if (end := one.end_in(text.text, *placed))]:
                return Fault(f"this call to {name} has been tried", 0, min(ends))
            if math.prod(text.probs) < run.steering.get("floors", {}).get(name, 0):
                return Fault(f"this call to {name} is too unlikely", 0, len(text.text))
        return None

    def is_worth_decoding(self, run: Run[Any], text: Transcript, fork: Fork) -> bool:
        """Compares a fork with the floors of the tools named before it, or else the lowest."""
        if not (floors := run.steering.get("floors")):
            return True
        kept, calls = text.offset_of(fork.place + 1), _find_calls(run, text.text)[1]
        named = [floors.get(call["name"], 0) for call, start, _ in calls if start <= kept]
        return fork.chance >= max(named, default=min(floors.values()))

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Returns the starts of a call and of a reply. The greedy choice comes first."""
        try:
            [call] = await super().starts(run, is_greedy=is_greedy)
        except ValueError:
            await run.call(_name_the_bad_tool, run)
            raise
        if run.settings.tool_choice != "auto" or run.settings.response_schema is not None:
            return [call]
        grammar = await run.call(self.grammar, run)
        chance, words, calls_first = await _call_or_words(run, grammar)
        starts = [replace(call, chance=chance), *([Start(words, 1 - chance)] if words else [])]
        return starts if calls_first else starts[::-1]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        if start.is_constrained:
            return await super().write(run, start, label, **options)
        starts = announcements(run)
        words = new_transcript(run, [], run.settings.token_limit, stop=starts)
        await write(run, words.replay(start.tokens), label, **options)
        received = run.tokenizer.decode([token.id for token in words.received])
        if not any(one in received for one in starts):
            return words
        # The model has said what it is about to do, and now calls.
        return await self.write_valid(run, words.tokens, label, options)

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        words, calls = _find_calls(run, text)
        if calls:
            return "" if is_cut_off else as_json([placed.call for placed in calls])
        said = text.removeprefix(run.chat.reply_header)
        if run.settings.response_schema is not None:
            return super().read(run, said, is_cut_off)
        has_begun_a_call = words != text or run.settings.tool_choice != "auto"
        return "" if has_begun_a_call else said.strip()

    def region(self, run: Run[Any], text: str) -> Span | None:
        words, _ = _find_calls(run, text)
        if words != text:
            return len(words), len(text)
        return None if run.settings.response_schema is None else (0, len(text))

    def words_before(self, run: Run[Any], text: str) -> int:
        # A fork may end inside the text that announces its call.
        said = len(words_before_calls(text, announcements(run)))
        return said if said < len(text) and run.settings.response_schema is None else 0

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        return self.region(run, text) is None

    def is_missing(self, answer: str, written: str, is_cut_off: bool) -> bool:
        return not answer and bool(written.strip() or is_cut_off)  # the model may say nothing

    def same(self, first: str, second: str) -> bool:
        return super().same(_in_order(first), _in_order(second))

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        words, _ = _find_calls(run, written)
        return words.strip() if words != written else answer, ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        calls = _find_calls(run, written)[1] if answer else []
        is_value = answer and not calls and run.settings.response_schema is not None
        tool_calls = []
        for index, (call, _, _) in enumerate(calls):
            # From the prompt, so that an id is new in its conversation and a run can be repeated.
            id = call_id((run.task["token_ids"], index))
            tool_calls.append(
                {"name": call["name"], "args": call["arguments"], "id": id, "type": "tool_call"}
            )
        return {"parsed": json.loads(answer) if is_value else None, "tool_calls": tool_calls}


@dataclass(frozen=True)
class Tried:
    """A call that is not to be made again."""

    name: str
    arguments: Mapping[str, Any]
    error: str = ""

    def blamed(self) -> list[str]:
        """Lists the arguments that the error points at."""
        if not (self.error and (text := as_json(self.arguments))):
            return []
        pointed, (_, spans) = spans_pointed_at(self.error, text, text), read_json(text)
        return [
            key
            for key in self.arguments
            if any(spans[key,][0] < end and start < spans[key,][1] for start, end in pointed)
        ]

    def end_in(self, text: str, call: Call, start: int, spans: Spans | None = None) -> int | None:
        """Returns the offset by which `call` repeats this one, or None if it does not.

        A call that keeps every value that the error points at would fail in the same way, so it
        counts as a repeat.
        """
        own, blamed = call["arguments"], self.blamed()
        if call["name"] != self.name:
            return None
        if blamed and all(key in own and own[key] == self.arguments[key] for key in blamed):
            spans = spans or read_json(text, start)[1]
            return max(spans[key,][1] for key in blamed)
        return len(text) if own == self.arguments else None


async def _call_or_words(run: Run[Any], grammar: str) -> tuple[float, Sequence[Token], bool]:
    """Returns the chance of a call, the first tokens of a reply, and whether greedy would call."""
    if run.chat.reply_header:  # anything else is a call, which may begin in more than one way
        ids = run.tokenizer.encode(run.chat.reply_header, verbatim=True)
        room = run.tokenizer.context_window - len(run.task["token_ids"])
        chance = 1 - math.prod(await token_probs(run, run.task["token_ids"], ids[:room]))
        return chance, [Token(id, 1.0, 1.0) for id in ids], chance > 0.5
    first_tokens = partial(peek, run, run.task["token_ids"], WIDE_RANKS)
    free, openers = await run.gather([first_tokens(), first_tokens(grammar)])
    chance = min(1.0, openers[0].allowed)
    opening = {token.id for token in openers if token.prob}
    if not run.chat.tool_calls:  # the model may know a format that its template does not show
        own = [t for t in free if _TAG_OF_A_CALL.fullmatch(run.tokenizer.decode([t.id]))]
        chance = min(1.0, chance + sum(token.prob for token in own if token.id not in opening))
        if free[0] in own:
            return chance, [], True
        opening |= {token.id for token in own}
    # A call may begin as JSON or a list does, so only the tokens after the first can tell.
    if free[0].id in opening and (begun := await _begun_words(run, free[0])):
        return chance * (1 - begun[-1].prob), begun, False
    word = next((token for token in free if token.prob and token.id not in opening), None)
    return chance, [word] if word else [], free[0].id in opening


async def _begun_words(run: Run[Any], first: Token) -> list[Token]:
    """Decodes greedily until the text is clearly words or a call. Returns [] for a call."""
    text = new_transcript(run, [], run.settings.token_limit).replay([first])
    names = list(_schemas(run))

    def is_a_call() -> bool | None:
        return run.chat.calls.is_a_call(text.text, names)

    if is_a_call() is None:
        quiet = run.quiet.unrecorded
        await write(quiet, text, {"part": "trunk"}, pause=lambda: is_a_call() is not None)
    return text.tokens if is_a_call() is False else []


def announcements(run: Run[Any]) -> list[str]:
    """Lists the texts at which a reply in words turns into a call."""
    return run.chat.calls.announcements([tool["name"] for tool in callable_tools(run.settings)])


def _schemas(run: Run[Any]) -> dict[str, Schema]:
    return {f["name"]: read_schema(f["parameters"]).schema for f in callable_tools(run.settings)}


@contextmanager
def _naming(tool: str) -> Generator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The tool {tool}: {error}") from None


@lru_cache(maxsize=1024)
def _warn_once(tool: str, problem: str) -> None:
    _log.warning("A part of the schema of the tool %s is ignored: %s.", tool, problem)


def _name_the_bad_tool(run: Run[Any]) -> None:
    check_grammar(run.backend, 'start: "a"')  # a backend without grammars is no tool's fault
    for name, schema in _schemas(run).items():
        with _naming(name):
            check_grammar(run.backend, value_grammar(schema, after_space=False))


def _find_calls(run: Run[Any], text: str) -> tuple[str, list[PlacedCall]]:
    """Returns the words before the calls, and each complete call with its place."""

    def may_be(tool: str, key: str, value: object) -> bool:
        """Tells whether an unquoted value, such as 7, may be read as what it looks like."""
        whole = parts_of([_schemas(run)[tool]])
        branches = [one for kind in ("anyOf", "oneOf") for of in each(whole, kind) for one in of]
        ways = (property_parts(parts_of([*whole, one]), key) for one in [*branches, Schema()])
        named = [parts for parts in ways if parts] or [()]
        return any(
            "string" not in types_of(parts) or not first_error(value, Schema(allOf=list(parts)))
            for parts in named
        )

    names = [tool["name"] for tool in callable_tools(run.settings)]
    return run.chat.calls.find(text, names, may_be)


def _in_order(answer: str) -> str:
    """Sorts a list of calls, since parallel calls have no order."""
    with suppress(ValueError, RecursionError):
        if answer.startswith('[{"name": '):
            return json.dumps(sorted(json.loads(answer), key=partial(json.dumps, sort_keys=True)))
    return answer
