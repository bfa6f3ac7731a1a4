"""The evidence in RecRoll's vote: how sound the work behind each round looks. It needs no model."""

from collections.abc import Sequence

from ..decoding.valleys import geometric_mean
from ..formats import AnswerFormat
from ..text.numbers import magnitudes
from ..text.reading import is_quoted
from ..voting.candidate import Candidate, round_candidate
from ..voting.flaws import soundness
from ..voting.results import counted_by_result, were_executed
from ..voting.tally import CLEAR_MAJORITY, grouped, keys_of, lead, tally
from .state import Round

_LIKELIHOOD_POWER = 4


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
    weights, works = dict[int, float](), attempts(rounds)
    for work, sound in zip(works, soundness(works), strict=True):
        # The first token may have been forced, and says little about the rest.
        probs = work.get("probs") or [1.0]
        weight = sound * geometric_mean(probs[1:] or probs) ** _LIKELIHOOD_POWER
        weights[work["round"]] = weight if work["answer"] else 0.0
    return [weights.get(played["round"], 0.0) for played in rounds]


def as_candidates(
    form: AnswerFormat, rounds: Sequence[Round], weights: Sequence[float]
) -> list[Candidate]:
    if were_executed(rounds):
        weighed = zip(rounds, weights, strict=True)
        return counted_by_result([round_candidate(one, None, weight) for one, weight in weighed])
    keys = keys_of(grouped(dict(enumerate(one["answer"] for one in rounds)), form.same))
    return [round_candidate(one, keys.get(i), weights[i]) for i, one in enumerate(rounds)]


def is_settled(form: AnswerFormat, question: str, rounds: Sequence[Round]) -> bool:
    """Tells whether finished rounds agree on an answer with twice the support of any other.

    Two rounds are enough while none dissents, and otherwise three. One is enough if its thought
    is sure, or if it is the first and quotes the passage, which a restart seldom improves.
    """
    last = rounds[-1]
    # A number that is quoted may only be a sum's operand.
    may_be_a_lookup = len(rounds) == 1 and not magnitudes(last["answer"])
    if may_be_a_lookup and last["finish_reason"] == "stop" and is_quoted(question, last["answer"]):
        return True
    if last.get("is_sure") and last["answer"]:
        return True
    weights = support(rounds)
    ended = (i for i, one in enumerate(rounds) if one["finish_reason"] == "stop" and weights[i])
    if not (groups := tally(as_candidates(form, rounds, weights), ended)):
        return False
    first = max(groups, key=lambda group: group.weight)
    return len(first.members) >= (3 if groups[1:] else 2) and lead(first, groups) >= CLEAR_MAJORITY
