"""Finds ids that the model made up, and has it ask the user for them in place of making a call."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...llm_backends import Token
from ..decoding.generate import new_transcript, write
from ..decoding.transcript import Transcript, spelt
from ..formats import format_of, unstopped
from ..formats.leaves import Leaf
from ..formats.tools import announcements
from ..prompt.encode import with_a_note
from ..runtime.events import Label
from ..runtime.run import Run
from ..text import english
from ..text.dates import DATE, TIME
from ..text.words import WORD
from .index import Sources, sources_of

_NAME_OF_AN_ID = re.compile(r"(?:(?<![A-Za-z])(?i:id)|(?<=[a-z])I[dD])s?$")
_SIGN_OF_AN_ID = re.compile(r"\w@\w|://|\d{4}")
# A link, a file's name or a round amount may well be composed.
_EMAIL_OR_CODE = re.compile(r"\S*\w@\w\S*|(?!\d+000$)\S*\d{5}\S*")


def invented_ids(text: str, sources: Sources) -> list[str]:
    """Lists a text's email addresses, links and long runs of digits that are in no source."""
    plain = TIME.sub(" ", DATE.sub(" ", text))  # these may have been worked out
    words = (w for w in WORD.findall(plain) if _SIGN_OF_AN_ID.search(w) and not sources.find(w))
    return [w for w in words if "@" in w or ":" in w or not _has_digits(w, sources, r"\d{4,}")]


def is_named_as_an_id(leaf: Leaf) -> bool:
    return bool(_NAME_OF_AN_ID.search(leaf.name))


def is_invented(leaf: Leaf, sources: Sources, tools: Sequence[object]) -> bool:
    """Tells whether a value is an id, or holds one, that is in no source."""
    value = leaf.value
    if not leaf.is_open or value == "" or leaf.is_default or sources.find(value):
        return False
    if not is_named_as_an_id(leaf):
        return isinstance(value, str) and bool(invented_ids(value, sources))
    if str(value).isalpha():  # a word that the tool offers, as "primary"
        return value == leaf.name or not re.search(rf"\b{value}\b", json.dumps(tools))
    return not _has_digits(str(value), sources, r"\d+")


def is_coined(value: str, sources: Sources) -> bool:
    """Tells whether a value is built from the user's words, as `bird_survey_1` may be."""
    words = re.findall(r"[^\W\d_]{3,}", value)
    return len(words) > 1 and bool(sources.find(" ".join(words))) and not sources.find(value)


def must_be_asked_for(leaf: Leaf, sources: Sources, tools: Sequence[object]) -> bool:
    """Tells whether a value is an invented id of a kind that only the user can know."""
    if is_coined(str(leaf.value), sources):
        return False
    is_code = isinstance(leaf.value, str) and _EMAIL_OR_CODE.fullmatch(leaf.value)
    return bool(is_code or is_named_as_an_id(leaf)) and is_invented(leaf, sources, tools)


def _has_digits(text: str, sources: Sources, pattern: str) -> bool:
    """Tells whether a text's runs of digits are all in the sources, as 77 of ORD-77 may be."""
    runs = re.findall(pattern, text)
    return bool(runs) and all(re.search(rf"(?<!\d){run}(?!\d)", sources.text) for run in runs)


async def question_instead(run: Run[Any], call: Transcript, label: Label) -> Transcript | None:
    """Returns the model's question, if a call holds a made-up id and the turn may be a reply."""
    form, settings = format_of(run.task), run.settings
    may_reply = settings.tool_choice == "auto" and settings.response_schema is None
    if not (form.calls_tools and may_reply):
        return None
    if not (names := await run.call(_arguments_to_ask_for, run, call.text)):
        return None
    prompt = await run.call(with_a_note, run, english.ASK_FOR_A_VALUE.format("` and `".join(names)))
    if len(prompt) + settings.token_limit > run.tokenizer.context_window:
        return None
    told = replace(run, task={**run.task, "token_ids": prompt})
    starts = await form.starts(told, is_greedy=False)
    if not (replies := [start for start in starts if not start.is_constrained]):
        return None
    said = new_transcript(told, [], settings.token_limit, stop=announcements(run))
    await write(told, said.replay(replies[0].tokens), label)
    # What the model said before its call is kept, since it may have been streamed.
    before = call.text[: (form.region(run, call.text) or (0, 0))[0]].rstrip()
    kept = [Token(id, 1.0, 1.0) for id in spelt(run.tokenizer, f"{before}\n")] if before else []
    question = unstopped(run).replay([*kept, *said.tokens])
    question.finish_reason = said.finish_reason
    return question if said.text.strip() else None


def _arguments_to_ask_for(run: Run[Any], call: str) -> list[str]:
    def is_unknown(leaf: Leaf) -> bool:
        if leaf.must_be_quoted:
            return leaf.is_misquoted(run.task)
        if run.settings.grounding == "off" or leaf.is_left_alone or run.steering.get("can_look_up"):
            return False
        return must_be_asked_for(leaf, sources_of(run.task), run.settings.tools)

    leaves = format_of(run.task).leaves(run, call)
    return list(dict.fromkeys(leaf.name for leaf in leaves if is_unknown(leaf)))
