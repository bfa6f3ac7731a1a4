"""A turn with tools: calls that fit their schemas, or else the model's own reply."""

import json
import logging
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from ....llm_backends.grammars import check_grammar
from ....llm_backends.tool_formats import Call, ToolFormat
from ...decoding.forks import WIDE_RANKS, Fork
from ...decoding.transcript import Transcript
from ...decoding.writing import new_transcript, peek, replayed, write
from ...prompt.conversation import call_id
from ...prompt.instructions import callable_tools
from ...runtime.events import Label
from ...runtime.run import Run
from ...runtime.state import Update
from ..quoting.leaves import Root
from ..schemas.faults import Fault, as_json, find_fault
from ..schemas.reading import Schema, read_schema
from ..spans import Span
from .base import Start
from .constrained import Constrained
from .grammar import calls_grammar, value_grammar
from .json_value import JsonValue, schema_of_reply
from .untried import PlacedCalls, untried

_log = logging.getLogger(__name__)


class ToolCalls(Constrained):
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
        form = _tool_format(run)
        return calls_grammar(_schemas(run), reply, form, run.tokenizer, parallel=parallel)

    def roots(self, run: Run[Any], text: str) -> list[Root]:
        calls, schemas = _placed(run, text)[1], _schemas(run)
        if not calls and run.settings.response_schema is not None:
            return JsonValue().roots(run, text)
        return [Root((i, "args"), at, schemas[call["name"]]) for i, (call, at) in enumerate(calls)]

    def misfit(self, run: Run[Any], text: str) -> Fault | None:
        schemas = _schemas(run)
        calls = _tool_format(run).find(text, schemas)[1]
        if not calls and run.settings.response_schema is not None:
            return JsonValue().misfit(run, text)
        for call, start in calls:
            if fault := find_fault(text, start, schemas[call["name"]]):
                return replace(fault, message=f"in the call to {call['name']}, {fault.message}")
        return None

    def objection(self, run: Run[Any], text: Transcript) -> Fault | None:
        fault, wanted = super().objection(run, text), untried.get()
        return fault or (wanted and wanted.fault(text, _placed(run, text.text)[1]))

    def is_worth_decoding(self, run: Run[Any], text: Transcript, fork: Fork) -> bool:
        wanted = untried.get()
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
        first_tokens = partial(peek, run, run.task["token_ids"], WIDE_RANKS)
        grammar = await run.call(self.grammar, run)
        free, openers = await run.gather([first_tokens(), first_tokens(grammar)])
        chance = min(1.0, openers[0].allowed)
        opening = {token.id for token in openers if token.prob}
        word = next((token for token in free if token.prob and token.id not in opening), None)
        starts = [replace(call, chance=chance), *([Start([word], 1 - chance)] if word else [])]
        return starts if free[0].id in opening else starts[::-1]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        if start.is_constrained:
            return await super().write(run, start, label, **options)
        marker = _tool_format(run).markers[:1]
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
        if run.settings.response_schema is not None:
            return JsonValue().read(run, text, is_cut_off)
        has_begun_a_call = words != text or run.settings.tool_choice != "auto"
        return "" if has_begun_a_call else words.strip()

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


def _tool_format(run: Run[Any]) -> ToolFormat:
    assert run.chat.tool_calls  # reading the input has refused a model without one
    return run.chat.tool_calls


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
    return _tool_format(run).find(text, [tool["name"] for tool in callable_tools(run.settings)])


def _split(run: Run[Any], text: str) -> tuple[str, list[Call]]:
    words, found = _placed(run, text)
    return words, [call for call, _ in found]


def _in_order(answer: str) -> str:
    """Sorts a list of calls, since calls that are made side by side have no order."""
    try:
        calls = json.loads(answer) if answer.startswith('[{"name": ') else None
    except (ValueError, RecursionError):
        calls = None
    return (
        json.dumps(sorted(calls, key=lambda c: json.dumps(c, sort_keys=True))) if calls else answer
    )
