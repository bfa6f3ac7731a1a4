"""Weighs reasoning by the flaws that show in its text. It needs no model."""

from collections.abc import Sequence

from ..text.numbers import written_sums
from .candidate import Record

_FLAW_WEIGHT = 0.3


def soundness(works: Sequence[Record]) -> list[float]:
    """Returns a weight for each path or round on one question, which falls with each flaw.

    A flaw is a wrong sum, being cut off, or showing no working where another writes sums.
    """
    sums = [written_sums(work["text"]) for work in works]
    flaws = (
        (not all(one.holds for one in own))
        + (work["finish_reason"] == "length")
        + (any(sums) and "=" not in work["text"])
        for work, own in zip(works, sums, strict=True)
    )
    return [_FLAW_WEIGHT**count for count in flaws]
