"""A turn with tools: calls that fit their schemas, or else the model's own reply."""

import json
import logging
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ...llm_backends.common.grammars import check_grammar
from ...llm_backends.templates.calls import Call
from ..decoding.forks import Fork
from ..decoding.generate import new_transcript, replayed, write
from ..decoding.transcript import Transcript
from ..prompt.conversation import call_id
from ..prompt.instructions import callable_tools
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Update
from ..text.extraction import Span
from .base import Start
from .call_or_words import call_or_words
from .grammar import calls_grammar, value_grammar
from .json_value import JsonValue, schema_of_reply
from .leaves import Root
from .schema.faults import Fault, as_json, fault_in, find_fault
from .schema.loader import Schema, read_schema
from .schema.parts import each, parts_of, property_parts, types_of
from .schema.validator import first_error
from .untried import PlacedCalls, untried_of

_log = logging.getLogger(__name__)


class ToolCalls(JsonValue):
    """A turn whose answer is a JSON list of calls, or else the text of a reply."""

    name = "tools"
    calls_tools = True

    def check(self, run: Run[Any]) -> None:
        """Refuses a tool that is past a limit. A malformed keyword in one is only left out."""
        if run.settings.response_schema is not None:
            JsonValue().check(run)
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
        calls, schemas = _placed(run, text)[1], _schemas(run)
        if not calls and run.settings.response_schema is not None:
            return [Root((), len(run.chat.reply_header), schema_of_reply(run))]
        return [
            Root(
                (i, "args"),
                at,
                schemas[call["name"]],
                (call["arguments"], spans) if spans else None,
            )
            for i, (call, at, spans) in enumerate(calls)
        ]

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        calls, schemas = _placed(run, text)[1], _schemas(run)
        if not calls and run.settings.response_schema is not None:
            return find_fault(text, len(run.chat.reply_header), schema_of_reply(run))
        for call, start, spans in calls:
            schema = schemas[call["name"]]
            fault = (
                fault_in(call["arguments"], schema, spans)
                if spans
                else find_fault(text, start, schema)
            )
            if fault:
                return replace(fault, message=f"in the call to {call['name']}, {fault.message}")
        return None

    def objection(self, run: Run[Any], text: Transcript) -> Fault | None:
        fault, wanted = super().objection(run, text), untried_of(run.steering)
        return fault or (wanted and wanted.fault(text, _placed(run, text.text)[1]))

    def is_worth_decoding(self, run: Run[Any], text: Transcript, fork: Fork) -> bool:
        wanted = untried_of(run.steering)
        return not wanted or wanted.is_within_reach(text, _placed(run, text.text)[1], fork)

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
        chance, words, calls_first = await call_or_words(run, grammar, list(_schemas(run)))
        starts = [replace(call, chance=chance), *([Start(words, 1 - chance)] if words else [])]
        return starts if calls_first else starts[::-1]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        if start.is_constrained:
            return await super().write(run, start, label, **options)
        marker = run.chat.calls.markers[:1]
        words = new_transcript(run, [], run.settings.max_new_tokens, stop=marker)
        await write(run, replayed(words, start.tokens), label, **options)
        if not (marker and marker[0] in run.tokenizer.decode([t.id for t in words.received])):
            return words
        # The model has said what it is about to do, and now calls.
        return await self.write_valid(run, words.tokens, label, options)

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        words, calls = _split(run, text)
        if calls:
            return "" if is_cut_off else as_json(calls)
        said = text.removeprefix(run.chat.reply_header)
        if run.settings.response_schema is not None:
            return JsonValue().read(run, said, is_cut_off)
        has_begun_a_call = words != text or run.settings.tool_choice != "auto"
        return "" if has_begun_a_call else said.strip()

    def region(self, run: Run[Any], text: str) -> Span | None:
        words, _ = _split(run, text)
        if words != text:
            return len(words), len(text)
        return None if run.settings.response_schema is None else (0, len(text))

    def is_in_words(self, run: Run[Any], text: str) -> bool:
        return self.region(run, text) is None

    def is_missing(self, answer: str, written: str, is_cut_off: bool) -> bool:
        return not answer and bool(written.strip() or is_cut_off)  # the model may say nothing

    def same(self, first: str, second: str) -> bool:
        return super().same(_in_order(first), _in_order(second))

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        words, _ = _split(run, written)
        return words.strip() if words != written else answer, ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        calls = _split(run, written)[1] if answer else []
        is_value = answer and not calls and run.settings.response_schema is not None
        # From the prompt, so that an id is new in its conversation and a run can be repeated.
        ids = (call_id((run.task["token_ids"], index)) for index in range(len(calls)))
        return {
            "parsed": json.loads(answer) if is_value else None,
            "tool_calls": [
                {"name": call["name"], "args": call["arguments"], "id": id, "type": "tool_call"}
                for call, id in zip(calls, ids, strict=True)
            ],
        }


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


def _placed(run: Run[Any], text: str) -> tuple[str, PlacedCalls]:
    def may_be(tool: str, key: str, value: object) -> bool:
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


def _split(run: Run[Any], text: str) -> tuple[str, list[Call]]:
    words, found = _placed(run, text)
    return words, [placed.call for placed in found]


def _in_order(answer: str) -> str:
    """Sorts a list of calls, since calls that are made side by side have no order."""
    try:
        calls = json.loads(answer) if answer.startswith('[{"name": ') else None
    except (ValueError, RecursionError):
        calls = None
    return (
        json.dumps(sorted(calls, key=lambda c: json.dumps(c, sort_keys=True))) if calls else answer
    )
