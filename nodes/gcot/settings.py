from typing import Any, Self

from pydantic import Field

from ..settings import Settings

_PUBLISHED = {
    "k": 10,
    "k_backtrack": 2,
    "delta": 0.2,
    "tau": 0.8,
    "answer_template": " So the answer is:",
}


class GCoTSettings(Settings):
    """Settings of GCoT, and the schema of a run's `context`."""

    k: int = Field(
        default=10,
        ge=1,
        le=64,
        description="How many first tokens to branch on, at ranks 1, 2, 3, 5, 8 and so on.",
    )
    k_backtrack: int = Field(
        default=2,
        ge=1,
        le=16,
        description="How many paths replace one that has a valley, itself included.",
    )
    delta: float = Field(
        default=0.2,
        ge=0,
        le=1,
        description="The probability below which a dip is a valley. 0 turns backtracking off.",
    )
    tau: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="The cosine similarity from which two answers share a cluster.",
    )

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The method as published, whatever the defaults are."""
        return cls(**{**_PUBLISHED, **overrides})
