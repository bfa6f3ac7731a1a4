from typing import Any, Literal, Self

from pydantic import Field, field_validator

from ..settings import MAX_TOKENS, Settings

SUMMARY_PLACEHOLDER = "{summary}"
MAX_ROUNDS = 1_000_000

_PUBLISHED = {"max_rounds": 8, "temperature": 0.6}


class RecRollSettings(Settings):
    """Settings of RecRoll, and the schema of a run's `context`."""

    max_rounds: int = Field(
        default=8, ge=1, le=MAX_ROUNDS, description="The most rounds of generating and summarising."
    )
    max_depth: int = Field(
        default=4, ge=1, le=MAX_ROUNDS, description="The most summaries in the trace at once."
    )
    max_summary_tokens: int = Field(
        default=96, ge=1, le=MAX_TOKENS, description="The most tokens in the model's summary."
    )
    summary_prompt: str = Field(
        default="\n\nTo sum up what I have found so far:",
        min_length=1,
        description="Appended to the trace to draw out its summary.",
    )
    summary_template: str = Field(
        default="Notes from my last attempt: {summary}\n\nI will check it step by step.\n\nFirst,",
        description="What replaces the removed text. It holds {summary}, and should lead back "
        "into the work: a bare summary reads to a small model as a finished reply.",
    )
    segment_by: Literal["paragraph", "line"] = Field(
        default="paragraph", description="The unit that a traceback keeps or removes."
    )
    temperature: float = Field(
        default=0.6,
        ge=0,
        le=100,
        description="For reasoning and summaries; 0 is greedy. Answers are always greedy.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="The same seed and input give the same run."
    )

    @field_validator("summary_template")
    @classmethod
    def _holds_the_summary(cls, template: str) -> str:
        if template.count(SUMMARY_PLACEHOLDER) != 1:
            raise ValueError(f"it must hold {SUMMARY_PLACEHOLDER} exactly once")
        return template

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Algorithm 2 as published, whatever the defaults are."""
        return cls(**{**_PUBLISHED, **overrides})
