"""Weighs an agent's draft reply against a graph's result."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..nodes.prompt.conversation import REWORDINGS
from ..nodes.text.equivalence import same_answer
from ..nodes.text.numbers import terms
from ..nodes.voting.candidate import candidates_of
from ..nodes.voting.tally import Group, tally

# The agent's model is seldom the weaker one, so its draft weighs half as much as the whole search.
_DRAFTS_SHARE = 0.5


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
    candidates = candidates_of(result)
    groups = tally(candidates)

    def answer_of(group: Group) -> str:
        is_winner = result.get("best_path") in group.members
        return answer if is_winner else candidates[group.best_checked[0]].record["answer"]

    backing = [group for group in groups if same_answer(answer_of(group), answer)]
    if any(candidates[group.leader].score == 1 for group in backing):
        return True
    if _rests_on(facts, draft, answer, asked):
        return False
    for_draft = sum(group.weight for group in groups if _states(draft, answer_of(group), asked))
    needed = for_draft + _DRAFTS_SHARE * sum(one.weight for one in candidates)
    is_agreed = sum(len(group.members) for group in backing) > 1
    return is_agreed and sum(group.weight for group in backing) > needed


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
    return [term for term, _ in terms(text, signed=True)]


def _last_number(words: Sequence[str]) -> str | None:
    return next((word for word in reversed(words) if word[-1:].isdecimal()), None)
