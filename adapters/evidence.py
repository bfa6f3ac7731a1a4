"""Weighs an agent's draft reply against a graph's result."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..nodes.prompt.conversation import REWORDINGS
from ..nodes.text.echoes import without_trailing_zeros
from ..nodes.text.equivalence import same_answer
from ..nodes.text.notation import without_thousands_commas

# The agent's model is seldom the weaker one, so its draft weighs half as much as the whole search.
_DRAFTS_SHARE = 0.5
_WORD = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d]+")


def overrules(result: Mapping[str, Any], draft: str, question: str, facts: Sequence[str]) -> bool:
    """Tells whether `result` has the evidence to replace `draft`, given the tools' `facts`."""
    answer, reply = result["answer"], result["messages"][-1].text
    if not answer or any(words in reply for words in REWORDINGS):
        return False
    if not draft.strip():
        return True
    asked = set(_words(question))
    if result.get("abstained") or _states(draft, answer, asked):
        return False
    votes = _votes(result)
    if any(is_verified and same_answer(text, answer) for text, _, is_verified in votes):
        return True
    if _rests_on(facts, draft, answer, asked):
        return False
    backing = [weight for text, weight, _ in votes if same_answer(text, answer)]
    for_draft = sum(weight for text, weight, _ in votes if _states(draft, text, asked))
    total = sum(weight for _, weight, _ in votes)
    return len(backing) > 1 and sum(backing) > for_draft + _DRAFTS_SHARE * total


def _votes(result: Mapping[str, Any]) -> list[tuple[str, float, bool]]:
    """Lists each path's or round's answer, its weight, and whether a verifier has passed it."""
    clusters = result.get("clusters", [])
    paths = [
        (clusters[path["cluster"]]["answer"], path["weight"], path["verifier_score"] == 1)
        for path in result.get("paths", [])
        if path["cluster"] is not None
    ]
    rounds = [
        (played["answer"], score, bool(played["verdict"]) and score == 1)
        for played in result.get("rounds", [])
        for score in [played["verdict"]["score"] if played["verdict"] else 1.0]
    ]
    return paths + rounds


def _states(draft: str, answer: str, asked: set[str]) -> bool:
    """Tells whether the draft gives the answer. A number from the question counts only last."""
    words, drafted = _words(answer), _words(draft)
    if number := _last_number(words):
        is_there = number == _last_number(drafted) or number in set(drafted) - asked
    else:
        is_there = bool(words) and set(words) <= set(drafted)
    return is_there or same_answer(draft, answer)


def _rests_on(facts: Sequence[str], draft: str, answer: str, asked: set[str]) -> bool:
    """Tells whether the draft repeats a tool's result, and so should not be overruled.

    It is False if the draft and the answer both end in numbers that no tool gave.
    """
    told = {word for fact in facts for word in _words(fact)} - asked
    results = [_last_number(_words(text)) for text in (draft, answer)]
    if all(number and number not in told for number in results):
        return False
    return any(word in told for word in _words(draft) if len(word) > 3 or _last_number([word]))


def _words(text: str) -> list[str]:
    return [*map(without_trailing_zeros, _WORD.findall(without_thousands_commas(text.casefold())))]


def _last_number(words: Sequence[str]) -> str | None:
    return next((word for word in reversed(words) if word[-1:].isdecimal()), None)
