"""Writes the llguidance grammars of labels, objects and tool calls."""

import json
import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from ....llm_backends import Tokenizer
from ....llm_backends.tool_formats import ToolFormat
from ..schemas.reading import Schema
from ..schemas.rules import ARGUMENTS, Rules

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
    form: ToolFormat,
    tokenizer: Tokenizer,
    *,
    parallel: bool,
) -> str:
    """Returns a grammar for one or more calls to `tools`, or else a value that fits `reply`."""
    markers = {m: tokenizer.encode(m, verbatim=True) for m in (*form.markers, form.preface) if m}
    tokens = {marker: ids[0] for marker, ids in markers.items() if len(ids) == 1}

    def literal(text: str) -> str:
        parts = re.split(f"({'|'.join(map(re.escape, tokens)) or '(?!)'})", text)
        return " ".join(f"<[{tokens[p]}]>" if p in tokens else json.dumps(p) for p in parts if p)

    arguments, value, lines = _rules(tuple(tools.items()), reply)
    preface = f"{literal(form.preface)}? " if form.preface in tokens else ""
    more = f"({literal(form.between)} call)* " if parallel and form.between else ""
    calls = (f"{literal(name + form.before_arguments)} {rule}" for name, rule in arguments.items())
    return "\n".join(
        [
            f"start: calls | {value}" if value else "start: calls",
            f"calls: {preface}{literal(form.opening)} call {more}{literal(form.closing)}",
            f"call: {' | '.join(calls)}",
            *lines,
        ]
    )


@lru_cache(_GRAMMARS_KEPT)
def _rules(
    tools: tuple[tuple[str, Schema], ...], reply: Schema | None
) -> tuple[dict[str, str], str | None, list[str]]:
    """Returns the names of the rules for each tool's arguments and for the reply, and all rules."""
    rules = Rules()
    arguments = {name: rules.add(schema, ARGUMENTS) for name, schema in tools}
    return arguments, None if reply is None else rules.add(reply), rules.lines
