"""RecRoll's settings, and their published values."""

from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator

from ..runtime.settings import MAX_EXAMPLES, MAX_TOKENS, Settings

SUMMARY_PLACEHOLDER = "{summary}"
MAX_ROUNDS = 1_000_000
SAMPLING_TEMPERATURE = 0.6

Test = Literal["verified", "settled", "stable", "confident", "vote", "budget"]
Criterion = Literal["never", Test]
TracebackName = Literal[
    "adaptive", "start", "last", "valley", "least_confident", "model", "verifier", "sdlg"
]
FeedbackName = Literal["summary", "informed_summary", "verifier", "carry_over", "second_token"]

_PUBLISHED = {
    "max_rounds": 8,
    "max_new_tokens": 256,
    "early_exit": None,
    "confidence": "share",
    "max_reply_tokens": 0,
    "temperature": SAMPLING_TEMPERATURE,
    "traceback": "start",
    "final_answer": "last",
    "criteria": ("never",),
    "feedback": "summary",
    "answer_format": "short",
    "reply": "full",
    "grounding": "off",
    "max_examples": MAX_EXAMPLES,
}


class RecRollSettings(Settings):
    """Settings of RecRoll, and the schema of a run's `context`."""

    USUAL = {**Settings.USUAL, "max_depth": 4}  # noqa: RUF012

    max_rounds: int = Field(
        default=8, ge=1, le=MAX_ROUNDS, description="The most rounds of generating and summarising."
    )
    max_depth: int | None = Field(
        default=None,
        ge=1,
        le=MAX_ROUNDS,
        description="The most summaries in the trace at once. Under adaptive, the most rounds of "
        "unfinished work that it holds before they are summarised. Unset: 4, but a thinking "
        "model's work is summarised only when the context window is full.",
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
    segment_by: Literal["paragraph", "line", "sentence", "token"] = Field(
        default="paragraph", description="The unit that a traceback keeps or removes."
    )
    traceback: TracebackName | None = Field(
        default=None,
        description="Go on, repair or start anew, as the round calls for; or roll back to the "
        "start; by rollback_segments; to the round's first valley or least likely segment; to the "
        "step that the model or the verifier finds wrong; or to the token that matters most to an "
        "NLI model. Unset: start if feedback is given, else adaptive.",
    )
    rollback_segments: int = Field(
        default=1, ge=1, description="How many segments the traceback 'last' removes."
    )
    delta: float = Field(
        default=0.2, ge=0, le=1, description="The probability below which a dip is a valley."
    )
    criteria: tuple[Criterion, ...] | None = Field(
        default=None,
        description="Stop when the verifier is satisfied, one answer has clearly the most support, "
        "the answer is stable, the model is confident, the generate graph's vote is clear, or the "
        "token budget is spent. Unset: verified if there is a verifier, else settled under "
        "adaptive, else never.",
    )
    require_all: bool = Field(
        default=False, description="Stop only when all criteria hold. The budget always stops."
    )
    stable_rounds: int = Field(
        default=2, ge=2, description="How many rounds running must give the same answer."
    )
    min_confidence: float = Field(
        default=0.8, ge=0, le=1, description="The threshold of the criteria confident and vote."
    )
    token_budget: int = Field(
        default=4096, ge=1, description="The generated tokens at which the criterion budget holds."
    )
    feedback: FeedbackName | None = Field(
        default=None,
        description="The model's summary; that with the verifier's message worked in; the message "
        "alone; the end of the removed text; or the second most likely token. Unset: second_token "
        "for SDLG, else informed_summary.",
    )
    final_answer: Literal["supported", "last", "consensus"] | None = Field(
        default=None,
        description="Which candidate is returned: the one with the soundest work behind it, the "
        "last or the most common. A verifier first narrows them to its best. Unset: supported "
        "under adaptive, else last.",
    )
    generate_context: dict[str, JsonValue] = Field(
        default={}, description='Settings of the generate graph, such as {"k": 5}.'
    )
    record_calls: bool = Field(
        default=False,
        description="Each round also lists its model calls, with their token ids and "
        "probabilities.",
    )
    temperature: float | None = Field(
        default=None,
        ge=0,
        le=100,
        description="For reasoning and summaries; 0 is greedy. Answers are always greedy. Unset: "
        "0 under adaptive while it has an untried way to begin, else 0.6.",
    )

    @field_validator("criteria", mode="before")
    @classmethod
    def _accept_names_with_commas(cls, value: object) -> object:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("summary_template")
    @classmethod
    def _holds_the_summary(cls, template: str) -> str:
        if template.count(SUMMARY_PLACEHOLDER) != 1:
            raise ValueError(f"it must hold {SUMMARY_PLACEHOLDER} exactly once")
        return template

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Returns the paper's Algorithm 2, whatever the defaults are."""
        return cls(**{**_PUBLISHED, **overrides})
