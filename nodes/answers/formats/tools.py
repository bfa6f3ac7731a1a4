"""A turn with tools: calls that fit their schemas, or else the model's own reply."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from ....llm_backends.grammars import check_grammar
from ....llm_backends.protocol import Grammar
from ....llm_backends.tool_formats import Call, ToolFormat
from ...decoding.transcript import Transcript
from ...decoding.writing import new_transcript, peek, replayed, write
from ...prompt.conversation import call_id
from ...prompt.instructions import callable_tools
from ...runtime.events import Label
from ...runtime.run import Run
from ...runtime.state import Update
from .base import Start
from .constrained import Constrained, as_json, unstopped
from .grammar import calls_rules, json_rule
from .json_value import JsonValue

_RANKS_READ = range(1, 9)


class ToolCalls(Constrained):
    """A turn whose answer is a JSON list of calls, or else the text of a reply."""

    name = "tools"
    calls_tools = True

    def grammar(self, run: Run[Any]) -> str:
        settings = run.settings
        rules = calls_rules(
            callable_tools(settings),
            _tool_format(run),
            run.tokenizer,
            parallel=settings.parallel_tool_calls,
        )
        if settings.response_schema is None or settings.tool_choice != "auto":
            return f"start: calls\n{rules}"
        return f"start: calls | value\nvalue: {json_rule(settings.response_schema)}\n{rules}"

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Returns the starts of a call and of a reply. The greedy choice comes first."""
        try:
            [call] = await super().starts(run, is_greedy=is_greedy)
        except ValueError:
            await run.call(_name_the_bad_tool, run)
            raise
        if run.settings.tool_choice != "auto" or run.settings.response_schema is not None:
            return [call]
        first_tokens = partial(peek, run, run.task["token_ids"], _RANKS_READ)
        free, openers = await run.gather([first_tokens(), first_tokens(self.grammar(run))])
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
        text, said = replayed(unstopped(run), words.tokens), len(words.tokens)
        grammar = Grammar(self.grammar(run), len(text.context) + said)
        await write(run, text, label, streamed=said, grammar=grammar, **options)
        return text

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        words, calls = _split(run, text)
        if calls:
            return "" if is_cut_off else as_json(calls)
        if run.settings.response_schema is not None:
            return JsonValue().read(run, text, is_cut_off)
        has_begun_a_call = words != text or run.settings.tool_choice != "auto"
        return "" if has_begun_a_call else words.strip()

    def is_missing(self, answer: str, written: str, is_cut_off: bool) -> bool:
        return not answer and bool(written.strip() or is_cut_off)  # the model may say nothing

    def same(self, first: str, second: str) -> bool:
        return super().same(_in_order(first), _in_order(second))

    def render(self, run: Run[Any], answer: str, written: str) -> tuple[str, str]:
        words, calls = _split(run, written)
        return words.strip() if calls else answer, ""

    def outputs(self, run: Run[Any], answer: str, written: str) -> Update:
        _, calls = _split(run, written)
        is_value = not calls and run.settings.response_schema is not None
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


def _name_the_bad_tool(run: Run[Any]) -> None:
    check_grammar(run.backend, 'start: "a"')  # a backend without grammars is no tool's fault
    for function in callable_tools(run.settings):
        rules = calls_rules([function], _tool_format(run), run.tokenizer, parallel=False)
        try:
            check_grammar(run.backend, f"start: calls\n{rules}")
        except ValueError as error:
            raise ValueError(f"The tool {function['name']}: {error}") from None


def _split(run: Run[Any], text: str) -> tuple[str, list[Call]]:
    return _tool_format(run).read(text, [tool["name"] for tool in callable_tools(run.settings)])


def _in_order(answer: str) -> str:
    """Sorts a list of calls, since calls that are made side by side have no order."""
    try:
        calls = json.loads(answer) if answer.startswith('[{"name": ') else None
    except (ValueError, RecursionError):
        calls = None
    return (
        json.dumps(sorted(calls, key=lambda c: json.dumps(c, sort_keys=True))) if calls else answer
    )
