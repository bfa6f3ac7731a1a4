"""Learns a model's format for tool calls, by having its chat template render some."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from .calls import HERMES, ID, NAME, Call, ToolFormat, numbered
from .chat_format import (
    SAID,
    TAG,
    USUAL_FORMAT,
    ChatFormat,
    Render,
    after_the_question,
    attempt,
    between,
    shared_start,
)
from .notations import CONSTANTS, JSON, Members, Notation, QuoteStyle
from .spellings import with_other_spellings

_ONE, _TWO, _ID, _PURPOSE = "zqone", "zqtwo", "zqid0000", "zqpurpose"
_KEY, _LATER_KEY, _TEXT, _NUMBER = "zqa", "zqb", "zqtext", 31415
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": _PURPOSE,
            "parameters": {
                "type": "object",
                "properties": {_KEY: {"type": "string", "description": "A text."}},
                "required": [_KEY],
            },
        },
    }
    for name in (_ONE, _TWO)
]
_AWKWARD = 'Köln\'s "Dom" \\ <b>&\n二'
_NESTED = {"z": [_AWKWARD, "it's", -1.5, *CONSTANTS, []], "a": {}}
_TRIAL = {"z": _AWKWARD, "n": 7, "t": True, "f": False, "x": None, "o": _NESTED, "l": [_NESTED]}
# Mistral's templates show a call's id, which the model does not have to write.
_SHOWN_ID = re.compile(rf'(?:, ?"id": ?"{_ID}\d"|\[[A-Z_]+\]{_ID}\d)')
_ANNOUNCEMENT = re.compile(rf"{TAG.pattern}|<[^<>]+\Z")  # the name may be inside its tag
_LLAMAS_TAG = "<|python_tag|>"  # Llama 3 may begin with it, though its template does not
_INNER = re.compile(
    r"\{(?P<key>.*?)zqc(?P=key)(?P<colon>: ?)(?P<opening>.+?)zqtext(?P<closing>.+?)(?P<comma>, ?)"
    r".*?\[(?P<true>\w+), ?(?P<false>\w+), ?(?P<null>\w+)\]"
)


class UnknownFormatError(ValueError):
    """A template writes calls in a way that cannot be reproduced exactly."""


def find_tool_format(
    render: Render, chat: ChatFormat = USUAL_FORMAT, controls: Sequence[str] = ()
) -> ToolFormat | None:
    """Returns None if the template writes no calls. `controls` are the model's special tokens."""
    prompt = attempt(render, [{"role": "user", "content": "?"}], tools=_TOOLS)
    probes = [_Probe(render, chat, as_text, "") for as_text in (False, True)]
    working = [probe for probe in probes if _TEXT in probe.rendered({_KEY: _TEXT})]
    if not working:
        # Some templates describe the format to the model, and leave writing calls to their caller.
        is_described = _PURPOSE in prompt and re.search(r'<tool_call>\s*\{"name"', prompt)
        return replace(HERMES, template_writes_calls=False) if is_described else None
    probe, wordless = working[0], replace(working[0], content=None)
    # Some templates render empty content as a separate message, but not None.
    if _ONE in (shorter := wordless.rendered({})) and len(shorter) < len(probe.rendered({})):
        probe = wordless
    form = probe.learn()
    fixed = form.write([{"name": "", "arguments": {"a": "", "b": [""]}}] * 2) + chat.reply_header
    tags = tuple(dict.fromkeys(TAG.findall(fixed)))
    optional = probe.around_words(form.opening)
    opening = form.opening.removeprefix(optional)
    if first := not chat.reply_header and _ANNOUNCEMENT.match(opening.lstrip()):
        opening, optional = opening.lstrip(), form.opening.removesuffix(opening.lstrip())
    form = replace(
        form,
        opening=opening,
        markers=tuple(dict.fromkeys([first[0], *tags])) if first else (),
        tokens=(*tags, *(token for token in controls if token in fixed + _LLAMAS_TAG)),
        preface=optional or _LLAMAS_TAG * (not first and _LLAMAS_TAG in controls),
        template_lists_tools=_PURPOSE in prompt,
        wants_arguments_as_text=probe.as_text,
    )
    return with_other_spellings(form, chat, controls)


@dataclass(frozen=True)
class _Probe:
    """Renders sample tool calls, with their arguments as JSON text or as a dict."""

    render: Render
    chat: ChatFormat
    as_text: bool
    content: str | None

    def rendered(self, *arguments: dict[str, Any]) -> str:
        """Returns what the model would write for calls with these arguments; blank on a failure."""
        calls = [
            {"type": "function", "id": f"{_ID}{index}", "function": call}
            for index, call in enumerate(_calls(*arguments))
        ]
        turn = {"role": "assistant", "content": self.content, "tool_calls": calls}
        turn = replace(HERMES, wants_arguments_as_text=self.as_text).for_the_template(turn)
        text, chat = after_the_question(self.render, turn, tools=_TOOLS), self.chat
        text = text.removeprefix(shared_start(text, after_the_question(self.render, tools=_TOOLS)))
        if chat.close_thinking in text:
            text = text.partition(chat.close_thinking)[2].removeprefix(chat.spacing[2])
        words = after_the_question(self.render, {"role": "assistant", "content": SAID})
        text = text.removesuffix(words.partition(SAID)[2].lstrip())
        last = max(text.rfind(_ONE), text.rfind(_TWO), 0)
        end = min((at for mark in chat.ends if (at := text.find(mark, last)) >= 0), default=None)
        return re.sub(rf"{_ID}\d", ID, _SHOWN_ID.sub("", text[:end]))

    def around_words(self, opening: str) -> str:
        """Returns the optional start of `opening`: tags that wrap any text before the call."""
        said = replace(self, content=SAID).rendered({_KEY: _TEXT})
        before, _, after = said.partition(SAID)
        end = TAG.search(before) and TAG.match(after)
        return before + end[0] if end and opening.startswith(before + end[0]) else ""

    def learn(self) -> ToolFormat:
        text = self.rendered({_KEY: _TEXT})
        if ID in text.partition(_ONE)[2] or _ONE not in text.partition(_KEY)[0]:
            raise UnknownFormatError("a call's name must follow its id, and precede its arguments")
        with suppress(ValueError):
            for form in self._candidates(text):
                if self._reproduces(form, _TRIAL) and self._reproduces(form, {}):
                    return self._with_several(form)
        raise UnknownFormatError("its arguments are not JSON, a tag for each, or as in Python")

    def _candidates(self, text: str) -> Iterator[ToolFormat]:
        opening, _, rest = text.partition(_ONE)
        form = partial(ToolFormat, opening=opening, between=None)
        sorts_keys = (both := self.rendered({_LATER_KEY: 1, _KEY: 1})).index(_KEY) < both.index(
            _LATER_KEY
        )
        if found := re.search(rf'\{{\s*"{_KEY}":(\s*)"{_TEXT}"\s*\}}', rest):
            notation = JSON if found[1] else Notation(comma=",", colon=":")
            yield form(
                before_arguments=rest[: found.start()].replace(_ONE, NAME),
                closing=rest[found.end() :],
                arguments=replace(notation, sorts_keys=sorts_keys),
            )
            return
        head = "".join(rest.partition(_KEY)[0].rpartition(_ONE)[:2])
        for members, closing in self._members(opening + _ONE + head, sorts_keys):
            yield form(
                before_arguments=head.replace(_ONE, NAME), closing=closing, arguments=members
            )

    def _members(self, head: str, sorts_keys: bool) -> Iterator[tuple[Members, str]]:
        """Yields each candidate format of the arguments, with the text that ends a call."""
        before_text, after_text, _, _ = self._around(_TEXT)
        before, after, joiner, closing = self._around(_NUMBER)

        def spelt(value: object) -> str:
            text = self.rendered({_KEY: value}).partition(_KEY + before)[2]
            return text.removesuffix(after + closing)

        members = partial(
            Members,
            empty=self.rendered({}).removeprefix(head).removesuffix(closing),
            first=between(self.rendered({_KEY: _TEXT}), head, _KEY),
            joiner=joiner,
            around_value=(before, after),
            words=tuple(map(spelt, CONSTANTS)),
        )
        sample = {"zqc": _TEXT, "zqd": list(CONSTANTS)}
        for (strings, around), objects, lists in product(
            _quote_styles(before_text, after_text, joiner[:1] + closing[:1]),
            _notations(spelt(sample), sorts_keys),
            _notations(spelt([sample]), sorts_keys),
        ):
            yield (
                members(around_text=around, strings=strings, objects=objects, lists=lists),
                closing,
            )

    def _around(self, value: object) -> tuple[str, str, str, str]:
        """Returns the text before and after a value, before the next key, and at the end."""
        text = self.rendered({_KEY: value, _LATER_KEY: value})
        to_the_next, to_the_end = (
            between(text, str(value), _LATER_KEY),
            text.rpartition(str(value))[2],
        )
        after = shared_start(to_the_next, to_the_end)
        before = between(text, _KEY, str(value))
        return before, after, to_the_next.removeprefix(after), to_the_end.removeprefix(after)

    def _with_several(self, form: ToolFormat) -> ToolFormat:
        """Adds the separator of parallel calls, if the template has one within a turn."""
        first = self.rendered({_KEY: _TEXT}).removesuffix(form.closing)
        link = self.rendered({_KEY: _TEXT}, {_KEY: _TEXT}).removeprefix(first).partition(_TWO)[0]
        several = replace(form, between=link)
        is_open = link and not any(end in link for end in self.chat.ends)
        return several if is_open and self._reproduces(several, {}, _TRIAL, {}) else form

    def _reproduces(self, form: ToolFormat, *arguments: dict[str, Any]) -> bool:
        text, calls = self.rendered(*arguments), _calls(*arguments)
        for index in range(len(calls)):
            text = text.replace(ID, numbered(ID, index), 1)
        found = form.find(text, [_ONE, _TWO])[1]
        written = form.write(calls)
        if isinstance(form.arguments, Notation):  # JSON's layout and escapes are the model's choice
            written, text = (_without_json(one) for one in (written, text))
        return written == text and [placed.call for placed in found] == calls


def _calls(*arguments: dict[str, Any]) -> list[Call]:
    return [
        {"name": n, "arguments": one} for n, one in zip((_ONE, _TWO, _ONE), arguments, strict=False)
    ]


def _without_json(text: str) -> str:
    return re.sub(r"\s|\\u[0-9a-f]{4}|[^\x00-\x7f]|[<>&']", "", text)


def _notations(sample: str, sorts_keys: bool) -> Iterator[Notation]:
    if found := _INNER.search(sample):
        for strings, (rest, _) in _quote_styles(found["opening"], found["closing"], ",]}"):
            yield Notation(
                strings=replace(strings, opening=rest + strings.opening),
                words=found.group("true", "false", "null"),
                comma=found["comma"],
                colon=found["colon"],
                quotes_keys=bool(found["key"]),
                sorts_keys=sorts_keys,
            )


def _quote_styles(
    before: str, after: str, followers: str
) -> Iterator[tuple[QuoteStyle, tuple[str, str]]]:
    """Yields each way to quote a string between two texts, and what is left of them."""
    if (quote := after[:1]) in ("'", '"') and before.endswith(quote):
        for escapes in ("backslash", "python"):
            yield QuoteStyle(quote, quote, escapes), (before[:-1], after[1:])
    if after:
        yield QuoteStyle("", after, "none", followers if len(after) == 1 else ""), (before, "")
        yield QuoteStyle("", after, "cdata"), (before, "")
