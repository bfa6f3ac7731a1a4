"""Finds what the model itself wrote for RecRoll's answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from .state import Round


def winning_round(output: Mapping[str, Any]) -> Round:
    def fit(played: Round) -> tuple[bool, bool]:
        return output["reasoning"].endswith(played["text"]), played["answer"] == output["answer"]

    return max(output["rounds"], key=fit)


def own_text(reasoning: str, winner: Round, rounds: Sequence[Round]) -> str:
    """Returns the reasoning, or only its last round if it holds a summary and our words for it."""
    summaries = filter(None, (played["summary"] for played in rounds))
    return winner["text"] if any(one in winner["kept_text"] for one in summaries) else reasoning
