"""Finds a reply's claims that something was done, where no successful tool call stands behind them.

It reads English grammar and needs no model, since a small one cannot tell a claim from an offer.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..runtime.state import CallsMade
from ..text import english
from ..text.words import SENTENCE, WORD, stems_of_names, words_of_a_name

_PARTICIPLE = rf"\w{{2,}}ed|{'|'.join(english.IRREGULAR_PARTICIPLES)}"
_DONE = re.compile(
    rf"(?:(?P<own>{english.I_HAVE})|(?P<recent>{english.HAS_BEEN})|{english.WAS}|^\w*)"
    rf"(?:\s+(?:{english.ADVERB}))*\s*\b(?P<verb>{_PARTICIPLE})\b",
    re.IGNORECASE,
)
_REPORTED = re.compile(rf"\b(?:{_PARTICIPLE})\b", re.IGNORECASE)
_NOT_STATED = re.compile(rf"{english.NEGATION}|{english.HEDGE}", re.IGNORECASE)
_FAILURE = re.compile(english.FAILURE, re.IGNORECASE)
_CLAUSE_END = re.compile(english.BETWEEN_CLAUSES)
_MAX_STATUS_CHARACTERS = 200


def calls_made(messages: Sequence[BaseMessage], request: str) -> CallsMade:
    """Sorts a conversation's tools by how their last call ended. `request` is the user's last."""
    calls = {c["id"]: c for one in messages if isinstance(one, AIMessage) for c in one.tool_calls}
    asked_at = max((i for i, one in enumerate(messages) if one.type == "human"), default=0)
    ids = {word for word in WORD.findall(request) if re.search(r"\d|@", word)}
    has_failed, reported = dict[str, bool](), set[str]()
    for index, result in enumerate(messages):
        if not (isinstance(result, ToolMessage) and (call := calls.get(result.tool_call_id))):
            continue
        told = json.dumps(call["args"], default=str, ensure_ascii=False) + result.text
        if index < asked_at and not all(one in told for one in ids):
            continue  # an earlier turn's call, about something else
        name = call["name"]
        has_failed[name] = result.status == "error" or _reports_a_failure(name, result.text)
        if not has_failed[name]:
            reported.update(_REPORTED.findall(_FAILURE.sub(" ", result.text.casefold())))
    return CallsMade(
        succeeded=[name for name in has_failed if not has_failed[name]],
        failed=[name for name in has_failed if has_failed[name]],
        reported=sorted(reported),
    )


def _reports_a_failure(tool: str, result: str) -> bool:
    """Tells whether a result names a failure before it says that the tool's work was done.

    What follows that, or what a lookup found, may only mention a failure.
    """
    failure = _FAILURE.search(result[:_MAX_STATUS_CHARACTERS])
    if not failure or (_is_a_lookup(tool) and re.search(r"\w", result[: failure.start()])):
        return False
    return not _verbs(" ".join(_REPORTED.findall(result[: failure.start()]))) & _verbs(tool)


def _is_a_lookup(name: str) -> bool:
    return bool(_verbs(name) & _verbs(english.LOOKUP_VERBS))


def false_claims(reply: str, task: Mapping[str, Any], tools: Sequence[Any]) -> list[str]:
    """Lists the reply's sentences that report an action for which no call succeeded."""
    if not (made := task.get("calls_made")):
        return []
    names = {*(tool["function"]["name"] for tool in tools), *made["succeeded"], *made["failed"]}
    writers = {name for name in names if not _is_a_lookup(name)}
    succeeded, asked = set(made["succeeded"]), _verbs(task["question"])
    reported = _verbs(" ".join(made["reported"]))

    def is_false(claim: re.Match[str]) -> bool:
        if not (verb := _verbs(claim["verb"])) or verb <= reported:
            return False  # a tool has said so, as of an order that has been shipped
        if _is_a_lookup(claim["verb"]):  # any call may have found something out
            return bool(claim["own"]) and not succeeded
        named = {name for name in writers if verb <= _verbs(name)}
        if named & succeeded:
            return False
        if named & {*made["failed"]} or (named and verb <= asked):
            return True  # the very tool for it has failed, or was asked for and not called
        # The verb may be another word for any change that was made.
        is_recent = claim["recent"] and (verb <= asked or made["failed"])
        return bool(named or claim["own"] or is_recent) and not writers & succeeded

    def claims(sentence: str) -> bool:
        clauses = (one for one in _CLAUSE_END.split(sentence) if not _NOT_STATED.search(one))
        return any(is_false(claim) for one in clauses for claim in _DONE.finditer(one))

    # What follows a colon is the work itself, such as a text that was asked for.
    stated = (one for one in SENTENCE.findall(reply) if not one.endswith(("?", ":")))
    return [one for one in stated if claims(one.replace("\u2019", "'"))]


def _verbs(text: str) -> set[str]:
    """Returns the stems of a text's words, by which "cancelled" is "cancel" and "sent" "send"."""
    bases = (english.IRREGULAR_PARTICIPLES.get(word, word) for word in words_of_a_name(text))
    return {re.sub(r"(.)\1$", r"\1", one) for one in stems_of_names(" ".join(bases))}
