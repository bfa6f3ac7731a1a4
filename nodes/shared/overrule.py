"""Puts the answer of a user's node in place of the vote's, with the confidence that it has."""

from collections.abc import Sequence
from typing import Any

from ..formats import format_of
from ..runtime.run import Run
from ..runtime.state import Update
from ..voting.candidate import Candidate
from ..voting.tally import agreeing
from ..voting.vote import Vote, decide


def overruled(
    run: Run[Any], vote: Vote, result: Update, own_texts: Sequence[str]
) -> tuple[Vote, Update, Sequence[str]]:
    """Returns the arguments of `conclude` for the answer in `run.chosen`. It may block.

    The paths or rounds that give that answer back it. If none does, its confidence is 0.
    """
    form, chosen, candidates = format_of(run.task), run.chosen, list(vote.candidates)
    answer, leader, written = chosen["answer"], vote.leader, result["reasoning"]

    def fit(index: int) -> tuple[bool, bool, bool, float]:
        record = candidates[index].record
        is_named = index == chosen.get("best_path") or record["text"] == chosen.get("reasoning")
        return is_named, record["answer"] == answer, index == leader, candidates[index].weight

    answers = {i: one.record["answer"] for i, one in enumerate(candidates) if one.key is not None}
    if giving := agreeing(answer, answers, form.same):
        leader = max(giving, key=fit)
    elif answer != result["answer"]:
        candidates[leader] = Candidate({"answer": "", "finish_reason": "stop"}, key=None)
    record = candidates[leader].record
    if leader != vote.leader:
        written = record.get("kept_text", "") * form.follows_reasoning + record["text"]
        own_texts = [record["text"]]
    if leader != vote.leader or not giving:
        vote = decide(vote.question, candidates, leader, vote.basis)
    if answer != record["answer"]:  # no text of the model's may stand for it in a reply
        written, own_texts = written if form.follows_reasoning else answer, [answer]
    best = {"best_path": leader} if "best_path" in result else {}
    return vote, {**result, **best, "answer": answer, "reasoning": written}, own_texts
