"""Writes the Lark grammar of tool calls, in the model's own format and notation."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from ....llm_backends import Tokenizer
from ....llm_backends.common.grammars import can_enforce
from ....llm_backends.templates.calls import GAP, NAME, ToolFormat, numbered
from ....llm_backends.templates.chat_format import ChatFormat
from ....llm_backends.templates.notations import (
    CONSTANTS,
    JSON,
    WORDS,
    Members,
    Notation,
    QuoteStyle,
)
from .json_grammar import ARGUMENTS, MAX_COUNT, Layout, Rules, scalar, without_lookarounds
from .loader import Schema
from .parts import Parts, counts, each

_MEMBER, _ARRAYS = Schema(title="an argument"), Schema(type="array")
_ANYTHING = "/(?s:.*)/"
_BARE_KEY = r"/[\w.-]+( [\w.-]+)*/"
_ESCAPED = r"[^{0}\\\x00-\x08\x0a-\x1f]|\\[\\'\x22nrt]"
_CONSTANTS = {"boolean": (True, False), "null": (None,)}
# One space, or a new line and its indent. Without a bound, a model could write blanks for ever.
_GAP = r"/ |\n[ \t]{0,40}/?"
_FREE = Layout(
    opening=f'"{{" {_GAP}',
    comma=f'"," {_GAP}',
    closing=f'{_GAP} "}}"',
    colon=f'":" {_GAP}',
    brackets=(f'"[" {_GAP}', f'{_GAP} "]"'),
)
# llguidance's own formats work only inside a JSON string.
_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?(Z|[+-][01][0-9]:[0-5][0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "email": r"[\w.+-]+@[\w-]+(\.[\w-]+)+",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}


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
    apart = isinstance(form.arguments, Members) or bool(form.heads)
    literal = partial(_literal, tokens=tokens, apart=apart)
    arguments, value, lines = _rules(
        tuple(tools.items()), reply, form.arguments, tuple(tokens.items()), form.has_free_layout
    )
    preface = f"({literal(form.preface)})? " if form.preface else ""
    first, heads = _first_call(form, arguments, literal)
    more = _later_calls(form, literal) if parallel and form.between else ""
    closing = GAP * (form.has_free_layout and form.closing.startswith("}")) + form.closing
    calls = (f"{literal(form.head(name))} {rule}" for name, rule in arguments.items())
    return "\n".join(
        [
            f"start: calls | {literal(chat.reply_header)} {value}" if value else "start: calls",
            f"calls: {preface}{first} {more}{literal(closing)}",
            f"call: {' | '.join(calls)}",
            *heads,
            *lines,
        ]
    )


def _first_call(
    form: ToolFormat, arguments: Mapping[str, str], literal: Callable[[str], str]
) -> tuple[str, list[str]]:
    """Returns Lark for the first call in each of its spellings, and the rules that this needs."""
    if not form.heads:
        return f"{literal(numbered(form.opening))} call", []
    endings: dict[str, list[str]] = {}
    for head in form.heads:
        opening, _, ending = numbered(head).partition(NAME)
        endings.setdefault(opening, []).append(ending)
    rules: dict[str, str] = {}

    def rule(*ways: str) -> str:
        return rules.setdefault(" | ".join(ways), f"head_{len(rules)}")

    ways = []
    for opening, rests in endings.items():
        # In JSON a name is one lexeme with its quotes, as the same string is in a reply.
        quote = '"' * (form.has_free_layout and opening.endswith('"'))
        calls = []
        for name, its_arguments in arguments.items():
            rest = rule(*(literal(one.replace(NAME, name).removeprefix(quote)) for one in rests))
            calls.append(f"{_literal(quote + name + quote, {})} {rest} {its_arguments}")
        ways.append(f"{literal(opening.removesuffix(quote))} {rule(*calls)}")
    return rule(*ways), [f"{name}: {body}" for body, name in rules.items()]


def _later_calls(form: ToolFormat, literal: Callable[[str], str]) -> str:
    *links, last = map(literal, form.links)
    more = f"({last} call)* "
    for link in reversed(links):
        more = f"({link} call {more})? "
    return more


@lru_cache
def _rules(
    tools: tuple[tuple[str, Schema], ...],
    reply: Schema | None,
    spelling: Notation | Members,
    tokens: tuple[tuple[str, int], ...],
    has_free_layout: bool,
) -> tuple[dict[str, str], str | None, list[str]]:
    """Returns the names of the rules for each tool's arguments and for the reply, and all rules."""
    rules = of_json = _FreeRules() if has_free_layout else Rules()
    if spelling != JSON and not has_free_layout:
        rules = _NotationRules(spelling, dict(tokens), beside=of_json)
    arguments = {name: rules.add(schema, ARGUMENTS) for name, schema in tools}
    return arguments, None if reply is None else of_json.add(reply), of_json.lines


class _FreeRules(Rules):
    """Rules for JSON that may be compact, spaced or indented."""

    def _layout(self, parts: Parts) -> Layout:
        return _FREE

    def _ways(self, name: str, parts: Parts, settled: Parts) -> list[str]:
        return self._ways_of_any_type(name, parts, settled)


class _NotationRules(Rules):
    """Rules for arguments that are not JSON. They are added to the lines of `beside`.

    `tokens` has the id of each marker that is a single token.
    """

    def __init__(
        self, arguments: Notation | Members, tokens: Mapping[str, int], beside: Rules
    ) -> None:
        super().__init__()
        self.lines, self._prefix = beside.lines, f"{beside._prefix}spelt_"
        self._members = arguments if isinstance(arguments, Members) else None
        self._notation = arguments.objects if isinstance(arguments, Members) else arguments
        self._tokens = tokens
        # Arguments that are one object are read as JSON, which has only its own words.
        self._words = WORDS if self._members or isinstance(beside, _NotationRules) else {}
        self._lists = self._members and _NotationRules(self._members.lists, tokens, beside=self)

    def _layout(self, parts: Parts) -> Layout:
        if self._members and ARGUMENTS in parts:
            members = self._members
            marks = (members.first, members.joiner, "", members.empty)
        else:
            marks = ("{", self._notation.comma, "}", "{}")
        opening, comma, closing, empty = (_literal(m, self._tokens, apart=True) for m in marks)
        return Layout(opening, comma, closing, empty, json.dumps(self._notation.colon))

    def _ways(self, name: str, parts: Parts, settled: Parts) -> list[str]:
        return self._ways_of_any_type(name, parts, settled)

    def _listed(self, values: list[Any], parts: Parts) -> list[str]:
        write: Any = self._notation.write
        around = ("", "")
        if self._members and ARGUMENTS in parts:
            write = self._members.write
        elif self._members and _MEMBER in parts:
            write, around = self._members.value, self._members.around_value
        spelt = [*map(write, values), *(word.join(around) for word in self._words_for(values))]
        return [_literal(one, self._tokens) for one in dict.fromkeys(spelt)]

    def _words_for(self, values: Sequence[object]) -> list[str]:
        return [word for word, meant in self._words.items() if any(v is meant for v in values)]

    def _of_type(self, name: str, kind: str, parts: Parts) -> list[str]:
        members = self._members if _MEMBER in parts else None
        spelling = members or self._notation
        if kind == "string":
            ways = [self._string(spelling.strings, parts)]
        elif kind == "array" and members and self._lists:
            ways = [self._lists.add(*(part for part in parts if part is not _MEMBER), _ARRAYS)]
        elif values := _CONSTANTS.get(kind):
            own = (spelling.words[CONSTANTS.index(value)] for value in values)
            ways = list(map(json.dumps, dict.fromkeys([*own, *self._words_for(values)])))
        else:
            ways = super()._of_type(name, kind, parts)
        if not members:
            return ways
        around = members.around_text if kind == "string" else members.around_value
        before, after = (_literal(text, self._tokens, apart=True) for text in around)
        return [f"{before} {way} {after}" for way in ways]

    def _member(self, key: str, value: Parts, parts: Parts) -> str:
        if self._members and ARGUMENTS in parts:
            return f"{key} {self._value(value, (_MEMBER,))}"
        return super()._member(key, value, parts)

    def _key(self, name: str, parts: Parts) -> str:
        return _literal(name if self._is_bare(parts) else self._notation.key(name), self._tokens)

    def _other_key(self, keys: Parts, names: list[str], parts: Parts) -> str:
        if self._is_bare(parts):
            conditions = [_BARE_KEY, *_patterns(keys), *(f"~{json.dumps(name)}" for name in names)]
            return self._named(" & ".join(conditions), "KEY")
        if self._notation.strings == JSON.strings:
            return super()._other_key(keys, names, parts)
        return self._string(self._notation.strings, keys)

    def _is_bare(self, parts: Parts) -> bool:
        return bool(self._members and ARGUMENTS in parts) or not self._notation.quotes_keys

    def _string(self, quoting: QuoteStyle, parts: Parts) -> str:
        if quoting == JSON.strings:
            return self._named(scalar("string", parts))
        if quoting.escapes == "cdata":
            section = quoting.in_a_section
            no_section = f" & ~({json.dumps(section.opening)} {_ANYTHING})"
            plain = self._unescaped(quoting, parts, no_section)
            return f"({plain} | {self._string(section, parts)})"
        if quoting.escapes != "none":
            quotes = "'\"" if quoting.escapes == "python" else quoting.opening
            ways = (
                f"{json.dumps(q)} {_text(_ESCAPED.format(q), parts)} {json.dumps(q)}"
                for q in quotes
            )
            return self._named(" | ".join(ways), "STRING")
        return f"{_literal(quoting.opening, self._tokens)} {self._unescaped(quoting, parts)}"

    def _unescaped(self, quoting: QuoteStyle, parts: Parts, also: str = "") -> str:
        """Returns Lark for a string and its closing: one lexeme, unless a marker closes it.

        `also` is a further condition on that lexeme.
        """
        closing, text = json.dumps(quoting.closing), _text("(?s:.)", parts)
        ending = " | ".join(json.dumps(quoting.closing + c) for c in quoting.followers or [""])
        ended = f"({_ANYTHING} ({ending}) {_ANYTHING})"
        marker = min(
            (quoting.closing.find(t) for t in self._tokens if t in quoting.closing), default=-1
        )
        if marker < 0:
            # No longer text begins with a whole string, so the lexer cannot run past its end.
            longer = ended if quoting.followers else f"({_ANYTHING} {closing} /(?s:.+)/)"
            return self._named(f"({text} {closing}) & ~{longer}{also}", "STRING")
        lead, rest = quoting.closing[:marker], _literal(quoting.closing[marker:], self._tokens)
        body = self._named(f"({text} {json.dumps(lead)}) & /(?s:.+)/ & ~{ended}{also}", "STRING")
        may_be_empty = not lead and not counts(parts, "Length")[0]
        return f"{body}{'?' * may_be_empty} {rest}"


def _literal(text: str, tokens: Mapping[str, int], *, apart: bool = False) -> str:
    """Returns Lark for fixed text, in which each of `tokens` is given by its id.

    The lexer never backtracks, so texts that share a prefix need each character `apart`. A quoted
    word stays whole, since it is no prefix of another, and JSON's rules have it so.
    """
    special = {GAP: _GAP, **{marker: f"<[{id}]>" for marker, id in tokens.items()}}
    cuts = [*map(re.escape, sorted(special, key=len, reverse=True)), *[r'"\w+"|(?s:.)'] * apart]
    parts = filter(None, re.split(f"({'|'.join(cuts)})", text))
    return " ".join(special.get(p) or json.dumps(p, ensure_ascii=False) for p in parts) or '""'


def _text(character: str, parts: Parts) -> str:
    """Returns Lark for a string's content, within its length and any enforceable patterns."""
    least, most = counts(parts, "Length")
    times = f"{min(least, MAX_COUNT)},{'' if most > MAX_COUNT else most}"
    return "(" + " & ".join([f"/({character}){{{times}}}/", *_patterns(parts)]) + ")"


def _patterns(parts: Parts) -> list[str]:
    found = []
    for pattern in map(without_lookarounds, each(parts, "pattern")):
        is_one_way = "|" not in re.sub(r"\\.|\[.*?\]|\(.*\)", "", pattern)
        if is_one_way:
            start = "" if pattern.startswith("^") else "(?s:.*)"
            end = "" if re.search(r"(?<!\\)\$\Z", pattern) else "(?s:.*)"
            inner = pattern.removeprefix("^")[: None if end else -1]
            inner = re.sub(r"(\\.)|/", lambda m: m[1] or r"\/", inner).replace(r"\d", "[0-9]")
            found.append(f"/{start}({inner}){end}/")
    found += [f"/{_FORMATS[name]}/" for name in each(parts, "format") if name in _FORMATS]
    return [one for one in found if can_enforce(f"start: {one}")]
