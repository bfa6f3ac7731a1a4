"""Writes the llguidance grammars of labels, objects and tool calls."""

from collections.abc import Collection, Mapping
from functools import lru_cache, partial

from ...llm_backends import Tokenizer
from ...llm_backends.templates.chat_format import ChatFormat
from ...llm_backends.templates.notations import JSON, Members, Notation
from .schema import lark
from .schema.json_grammar import ARGUMENTS, Rules
from .schema.loader import Schema
from .schema.tool_grammar import SpeltRules

_GRAMMARS_KEPT = 64


def one_of_tokens(ids: Collection[int], end_ids: frozenset[int]) -> str:
    """Returns a grammar for one of `ids`. An end token is allowed wherever a text may be empty."""
    choices = " | ".join(f"<[{token}]>" for token in sorted(ids) if token not in end_ids)
    return f"start: ({choices})" + "?" * (not end_ids.isdisjoint(ids))


@lru_cache(_GRAMMARS_KEPT)
def value_grammar(schema: Schema, *, after_space: bool) -> str:
    rules, space = Rules(), '" "? ' * after_space
    return "\n".join([f"start: {space}{rules.add(schema)}", *rules.lines])


def calls_grammar(
    tools: Mapping[str, Schema],
    reply: Schema | None,
    chat: ChatFormat,
    tokenizer: Tokenizer,
    *,
    parallel: bool,
) -> str:
    """Returns a grammar for one or more calls to `tools`, or else a value that fits `reply`."""
    form = chat.calls
    named = (*form.markers, *form.tokens)
    markers = {marker: tokenizer.encode(marker, verbatim=True) for marker in named}
    tokens = {marker: ids[0] for marker, ids in markers.items() if len(ids) == 1}
    literal = partial(lark.literal, tokens=tokens, apart=isinstance(form.arguments, Members))
    arguments, value, lines = _rules(
        tuple(tools.items()), reply, form.arguments, tuple(tokens.items())
    )
    preface = f"({literal(form.preface)})? " if form.preface else ""
    more = f"({literal(form.between)} call)* " if parallel and form.between else ""
    calls = (f"{literal(form.head(name))} {rule}" for name, rule in arguments.items())
    return "\n".join(
        [
            f"start: calls | {literal(chat.reply_header)} {value}" if value else "start: calls",
            f"calls: {preface}{literal(form.opening)} call {more}{literal(form.closing)}",
            f"call: {' | '.join(calls)}",
            *lines,
        ]
    )


@lru_cache(_GRAMMARS_KEPT)
def _rules(
    tools: tuple[tuple[str, Schema], ...],
    reply: Schema | None,
    spelling: Notation | Members,
    tokens: tuple[tuple[str, int], ...],
) -> tuple[dict[str, str], str | None, list[str]]:
    """Returns the names of the rules for each tool's arguments and for the reply, and all rules."""
    of_json = Rules()
    rules = of_json if spelling == JSON else SpeltRules(spelling, dict(tokens), beside=of_json)
    arguments = {name: rules.add(schema, ARGUMENTS) for name, schema in tools}
    return arguments, None if reply is None else of_json.add(reply), of_json.lines
