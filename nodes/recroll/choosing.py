"""Picks the round whose answer is returned. It needs neither a model nor a graph."""

from collections.abc import Sequence

from ..answers.formats import AnswerFormat
from ..selection.selector import Selector
from ..selection.vote import Vote
from .adaptive.support import support
from .state import Round


def choose_round(
    form: AnswerFormat, question: str, rounds: Sequence[Round], rule: str, selector: Selector | None
) -> Vote:
    """Chooses among the rounds that the verifier scores highest, by the selector or by `rule`."""
    is_learned = bool(selector and selector.ranker)
    weights = selector._weigh(question, rounds) if selector and is_learned else [1.0] * len(rounds)
    is_supported = rule == "supported" and form.name == "short"
    if is_supported and not is_learned:
        weights = support(question, rounds)
    answered = [index for index, played in enumerate(rounds) if played["answer"]]

    def agreeing(answer: str, among: Sequence[int]) -> list[int]:
        return [index for index in among if answer and form.same(answer, rounds[index]["answer"])]

    def score(index: int) -> float:
        return verdict["score"] if (verdict := rounds[index]["verdict"]) else 0.0

    best_score = max(map(score, answered), default=0.0)
    best = [index for index in reversed(answered) if score(index) == best_score]
    leader = best[0] if best else len(rounds) - 1
    if best and (is_learned or rule != "last"):
        answers = {rounds[index]["answer"] for index in best}
        votes = {answer: sum(weights[i] for i in agreeing(answer, best)) for answer in answers}
        leader = max(best, key=lambda index: (votes[rounds[index]["answer"]], weights[index]))

    chosen = rounds[leader]
    backers = agreeing(chosen["answer"], answered)
    if is_supported and chosen["verdict"]:
        # An answer that failed the check is no evidence against one that passed.
        share = sum(weights[index] for index in agreeing(chosen["answer"], best))
        total = sum(weights[index] for index in best)
        confidence = best_score * (min(1.0, share / total) if total else 1.0)
    elif form.name == "short":
        confidence = min(1.0, sum(weights[index] for index in backers) / (sum(weights) or 1))
    else:
        confidence = (chosen["vote_confidence"] or 0.0) * bool(chosen["answer"])
        confidence *= chosen["verdict"]["score"] if chosen["verdict"] else 1.0
    return Vote(
        question=question, candidates=rounds, backers=backers, leader=leader, confidence=confidence
    )
