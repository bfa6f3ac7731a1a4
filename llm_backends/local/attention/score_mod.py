"""Describes how an attention layer turns the products of queries and keys into weights."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Scoring:
    scale: float
    softcap: float | None = None
    sinks: Tensor | None = None
    """For each head, the score of one more key, whose value is zero."""

    def capped(self, scores: Tensor) -> Tensor:
        return self.softcap * (scores / self.softcap).tanh() if self.softcap else scores
