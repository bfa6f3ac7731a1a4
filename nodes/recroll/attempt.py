"""What a user's traceback, criteria and feedback functions see."""

from dataclasses import dataclass

from ..runtime.verdict import Verdict
from .state import RecRollState


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A step of the trace. A summary is one segment, and has no `probs`."""

    text: str
    token_ids: tuple[int, ...]
    probs: tuple[float, ...]
    is_summary: bool


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """The whole trace after a round has generated, and before it is rolled back."""

    question: str
    round: int
    """Counted from 1."""
    segments: tuple[Segment, ...]
    answer: str
    earlier_answers: tuple[str, ...]
    rollback_to: int | None
    """How many segments will be kept. None while the traceback is deciding it."""
    verdict: Verdict | None
    """The verifier's result; None without one, and for the verifier itself."""


def view_attempt(state: RecRollState, rollback_to: int | None) -> Attempt:
    segments = tuple(
        Segment(
            text=segment["text"],
            token_ids=tuple(segment["token_ids"]),
            probs=tuple(segment["probs"]),
            is_summary=segment["is_summary"],
        )
        for segment in state["trace"]
    )
    verdict = state["current"]["verdict"]
    return Attempt(
        question=state["task"]["question"],
        round=state["round"],
        segments=segments,
        answer=state["current"]["answer"],
        earlier_answers=tuple(earlier["answer"] for earlier in state["history"]),
        rollback_to=rollback_to,
        verdict=Verdict(**verdict) if verdict else None,
    )
