"""What the verifier has said so far: the answers that it rejected, and why."""

import re
from collections.abc import Sequence

from ..state import Round
from .attempts import attempts

# A message of nothing but these and the answer would only remind the model of its mistake.
_BARE_REFUSAL = (
    "Sorry, no, nope: that's not quite right. The answer was wrong, bad, false, incorrect or "
    "invalid. It isn't correct, and has failed the check. Your result is rejected. Please retry, "
    "or try this again. Error. Fail."
)
_WORD = re.compile(r"\w+")


def rejected_answers(rounds: Sequence[Round]) -> list[str]:
    """Lists the answers that failed. Where the verifier named a step, the answer may be right."""
    return [
        played["answer"]
        for played in rounds
        if played["answer"]
        and (verdict := played["verdict"])
        and verdict["score"] < 1
        and verdict["segment"] is None
    ]


def findings(rounds: Sequence[Round]) -> list[str]:
    """Lists the messages that say more than no, each once, oldest first."""
    found = (
        verdict["message"].strip()
        for work in attempts(rounds)
        if (verdict := work.last["verdict"])
        and verdict["score"] < 1
        and _words(verdict["message"]) - _words(work.last["answer"]) - _words(_BARE_REFUSAL)
    )
    return list(dict.fromkeys(found))


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
