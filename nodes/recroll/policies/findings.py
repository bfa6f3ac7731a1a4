"""Reads the verifier's messages: which of them say something, and when to show them."""

from collections.abc import Sequence

from ...text.echoes import words_in
from ..state import Round
from ..vote.support import attempts

# A message of nothing but these and the answer would only remind the model of its mistake.
_BARE_REFUSAL = (
    "Sorry, no, nope: that's not quite right. The answer was wrong, bad, false, incorrect or "
    "invalid. It isn't correct, and has failed the check. Your result is rejected. Please retry, "
    "or try this again. Error. Fail."
)


def findings(rounds: Sequence[Round]) -> list[str]:
    """Lists the messages that say more than no, each once, oldest first."""
    found = (
        verdict["message"].strip()
        for work in attempts(rounds)
        if (verdict := work["verdict"])
        and verdict["score"] < 1
        and {*words_in(verdict["message"])} - {*words_in(f"{work['answer']} {_BARE_REFUSAL}")}
    )
    return list(dict.fromkeys(found))


def has_news(rounds: list[Round]) -> bool:
    """Tells whether there is a finding that no round has been shown, and it is time to show it.

    Informed starts alternate with restarts, since a small model often copies an answer from the
    very message that rejects it.
    """
    starts = [i for i, played in enumerate(rounds) if played.get("move") in ("inform", "restart")]
    if starts and rounds[starts[-1]].get("move") == "inform":
        return False
    shown = max((i for i in starts if rounds[i].get("move") == "inform"), default=0)
    return len(findings(rounds)) > len(findings(rounds[:shown]))
