"""Picks the round whose answer is returned. It needs neither a model nor a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...formats import format_of
from ...voting.groups import agreeing
from ...voting.selector.model import Selector
from ...voting.selector.vote import Vote
from ..state import Round, score_of
from .support import support

Asked = Mapping[str, Any]
"""A task or a stored output, with its `question` and `answer_format`."""


def choose_round(
    task: Asked, rounds: Sequence[Round], rule: str, selector: Selector | None
) -> Vote:
    """Chooses among the rounds that the verifier scores highest, by the selector or by `rule`."""
    form, question = format_of(task), task["question"]
    ranker = selector if selector and selector._weighs_answers else None
    if ranker:
        weights = ranker._weigh(question, rounds)
    else:
        weights = support(rounds) if rule == "supported" else [1.0] * len(rounds)
    answers = {index: played["answer"] for index, played in enumerate(rounds) if played["answer"]}
    best_score = max((score_of(rounds[index]) for index in answers), default=0.0)
    best = {i: answers[i] for i in reversed(answers) if score_of(rounds[i]) == best_score}

    def weight_for(answer: str, among: dict[int, str]) -> float:
        return sum(weights[index] for index in agreeing(answer, among, form.same))

    leader = next(iter(best), len(rounds) - 1)
    if best and (ranker or rule != "last"):
        votes = {answer: weight_for(answer, best) for answer in set(best.values())}
        leader = max(best, key=lambda index: (votes[best[index]], weights[index]))

    answer = rounds[leader]["answer"]
    if rule == "supported" and rounds[leader]["verdict"]:
        # An answer that failed the check is no evidence against one that passed.
        total = sum(weights[index] for index in best)
        confidence = best_score * (min(1.0, weight_for(answer, best) / total) if total else 1.0)
    else:
        confidence = min(1.0, weight_for(answer, answers) / (sum(weights) or 1))
        confidence *= best_score if rounds[leader]["verdict"] else 1.0
    return Vote(question, rounds, agreeing(answer, answers, form.same), leader, confidence)
