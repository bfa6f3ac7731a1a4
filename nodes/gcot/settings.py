"""GCoT's settings, and their published values."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from ..decoding.forks import MIN_CHOICE
from ..runtime.settings import MAX_EXAMPLES, Settings

_PUBLISHED = {
    "k": 10,
    "min_choice": 0.0,
    "max_new_tokens": 256,
    "early_exit": None,
    "confidence": "share",
    "max_reply_tokens": 0,
    "k_backtrack": 2,
    "delta": 0.2,
    "tau": 0.8,
    "branching": "fibonacci",
    "backtracking": "valley",
    "answer_template": " So the answer is:",
    "extraction": "template",
    "scoring": "length_gap",
    "prior": "none",
    "aggregation": "greedy",
    "match_facts": False,
    "early_stop": False,
    "representative": "first",
    "answer_format": "short",
    "reply": "full",
    "grounding": "off",
    "max_examples": MAX_EXAMPLES,
}

MAX_BRANCHES = 64
_OF_FORKS = {"delta", "k_backtrack", "backtrack_points", "max_paths"}

Prior = Literal["none", "sure", "likely", "early", "likely_early"]


class GCoTSettings(Settings):
    """Settings of GCoT, and the schema of a run's `context`."""

    USUAL = {**Settings.USUAL, "temperature": 0.7, "backtracking": "none"}  # noqa: RUF012

    k: int = Field(
        default=10, ge=1, le=MAX_BRANCHES, description="The most branches, samples or beams."
    )
    branching: Literal["fibonacci", "consecutive", "sampled", "beam"] = Field(
        default="consecutive",
        description="Tokens of rank 1, 2, 3, 5, 8 and so on, or of rank 1 to k, each continued "
        "greedily; k sampled paths; or the one path that a search with k beams finds.",
    )
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = Field(
        default=(),
        max_length=MAX_BRANCHES,
        description="The ranks to branch on, in place of k and branching.",
    )
    branch_step: int = Field(
        default=1, ge=1, description="The token to branch on. Those before it are greedy."
    )
    min_choice: float = Field(
        default=MIN_CHOICE,
        ge=0,
        le=0.5,
        description="A thinking model branches at the first token whose runner-up has this "
        "probability, unless branch_step is above 1.",
    )
    temperature: float | None = Field(
        default=None,
        ge=0,
        le=100,
        description="For sampled paths. Unset: 0.7, or 1 in the baseline top_k.",
    )
    top_k: int | None = Field(
        default=None, ge=1, description="Sampled paths draw from this many likeliest tokens."
    )
    top_p: float = Field(
        default=1.0, gt=0, le=1, description="Sampled paths draw from this much probability."
    )
    backtracking: Literal["valley", "none", "random", "late"] | None = Field(
        default=None,
        description="Where a path forks: at a dip below delta, nowhere, at a seeded random token, "
        "or at the least likely token of its last third. Unset: none, or valley if another "
        "setting of the forks is changed.",
    )
    backtrack_points: int = Field(
        default=1, ge=1, le=5, description="At how many places a path may fork."
    )
    max_paths: int | None = Field(
        default=None, ge=1, description="Forks are made, earlier ones first, up to this many paths."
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
        description="The probability below which a dip is a valley.",
    )
    scoring: Literal["length_gap", "span_align", "span_align_mean", "gap", "count"] = Field(
        default="length_gap",
        description="A path's confidence: its answer's mean top-2 gap scaled by its length; "
        "SpanAlign on the last or on all matches; the gap alone; or 1.",
    )
    prior: Prior = Field(
        default="sure",
        description="Weights a path's vote. likely: by its geometric mean probability. sure: by "
        "that, by its answer's where it first wrote it, and by flaws such as a wrong sum. early: "
        "by one over the square root of its branch's place.",
    )
    prior_power: float = Field(
        default=4.0, ge=0, le=16, description="The power of the mean probability in a prior."
    )
    self_check: bool = Field(
        default=False,
        description="Weights a path's vote by the model's probability that its answer is right.",
    )
    aggregation: Literal[
        "greedy", "max_path", "vote", "judge", "kmeans", "agglomerative", "spectral"
    ] = Field(
        default="greedy",
        description="Greedy clustering; the heaviest single path; a vote among equal texts; a "
        "model's choice among the greedy clusters; or a scikit-learn clustering.",
    )
    match_facts: bool = Field(
        default=True,
        description="Greedy clusters never mix different numbers, units, options or negations, "
        "nor answers that are alike only in the question's words, and always join answers that "
        "differ only in form.",
    )
    representative: Literal["first", "centroid", "most_confident"] = Field(
        default="first", description="The path whose answer stands for its cluster."
    )
    early_stop: bool | None = Field(
        default=None,
        description="Decodes a short answer's branches in waves, and stops once the leader is "
        "safe. Unset: true, except with ranks, samples or max_paths.",
    )
    wave_size: int | None = Field(
        default=None,
        ge=1,
        description="How many branches are decoded at a time. Unset: two and then three under "
        "early_stop, and otherwise all.",
    )
    wave_margin: float = Field(
        default=0.4,
        ge=0,
        le=10,
        description="The leader is safe when it leads by more than this many votes for each "
        "branch that is left, counting up to four.",
    )
    tau: float = Field(
        default=0.8,
        ge=0,
        le=1,
        description="The cosine similarity from which two answers share a cluster.",
    )

    def resolved(self, name: str) -> Any:
        is_unset = name == "backtracking" and not self.backtracking
        if is_unset and self.model_dump(include=_OF_FORKS, exclude_defaults=True):
            return "valley"
        return super().resolved(name)

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """Returns the method as published, whatever the defaults are."""
        return cls(**{**_PUBLISHED, **overrides})
