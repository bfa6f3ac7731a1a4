"""Weighs each round's answer by how sound the work behind it looks. It needs no model."""

from collections.abc import Sequence

from ...decoding.valleys import geometric_mean
from ...formats import AnswerFormat
from ...text.sums import written_sums
from ...voting.groups import grouped
from ..state import Round

_LIKELIHOOD_POWER = 4
_FLAW_WEIGHT = 0.3
_FIRST_WEIGHT = 1.5
_SETTLING_RATIO = 2


def attempts(rounds: Sequence[Round]) -> list[Round]:
    """Joins each round that goes on with unfinished work to the one before it.

    An attempt has the text and the `probs` of all its rounds, and the other keys of its last.
    """
    found: list[Round] = []
    for played in rounds:
        text, probs = played["kept_text"], []
        if found and played.get("move") in ("continue", "summarise"):
            text, probs = found[-1]["text"], found.pop().get("probs", [])
        found.append(
            {**played, "text": text + played["text"], "probs": probs + played.get("probs", [])}
        )
    return found


def support(rounds: Sequence[Round]) -> list[float]:
    """Returns a weight for each round. An attempt of several rounds has one vote, in its last."""
    weights: dict[int, float] = {}
    for work in attempts(rounds):
        has_wrong_sum = not all(one.holds for one in written_sums(work["text"]))
        flaws = has_wrong_sum + (work["finish_reason"] == "length")
        # The first token may have been forced, and says little about the rest.
        probs = work.get("probs") or [1.0]
        weight = geometric_mean(probs[1:] or probs) ** _LIKELIHOOD_POWER
        weight *= _FLAW_WEIGHT**flaws * (1 if weights else _FIRST_WEIGHT)
        weights[work["round"]] = weight if work["answer"] else 0.0
    return [weights.get(played["round"], 0.0) for played in rounds]


def is_settled(form: AnswerFormat, rounds: Sequence[Round]) -> bool:
    """Tells whether finished rounds agree on an answer with twice the support of any other.

    Two rounds are enough while none dissents, and otherwise three.
    """
    weights = support(rounds)
    ended = {i: one["answer"] for i, one in enumerate(rounds) if one["finish_reason"] == "stop"}
    groups = grouped({index: ended[index] for index in ended if weights[index]}, form.same)
    votes = [[weights[index] for index in group] for group in groups]
    leader, rival, *_ = [*sorted(votes, key=sum, reverse=True), [], []]
    return len(leader) >= (3 if rival else 2) and sum(leader) >= _SETTLING_RATIO * sum(rival)
