import operator
from typing import Annotated

from typing_extensions import TypedDict

from ..state import Output, State, Task
from ..transcript import FinishReason


class Stem(TypedDict):
    """The tokens that a path starts with. The last may be one that ends it."""

    ranks: list[int]
    valley: int | None
    token_ids: list[int]
    probs: list[float]
    gaps: list[float]


class Draft(Stem):
    """A path decoded to its end."""

    text: str
    finish_reason: FinishReason
    tokens: list[str]


class AnsweredDraft(Draft):
    answer: str
    answer_finish_reason: FinishReason
    answer_tokens: list[str]
    answer_token_ids: list[int]
    answer_probs: list[float]
    answer_gaps: list[float]


class Path(AnsweredDraft):
    confidence: float
    cluster: int | None


class Cluster(TypedDict):
    answer: str
    confidence: float
    paths: list[int]


class GCoTOutput(Output):
    best_path: int
    clusters: list[Cluster]
    paths: list[Path]


class BranchOutput(TypedDict):
    answered: Annotated[list[AnsweredDraft], operator.add]


class GCoTState(GCoTOutput, BranchOutput, State):
    stems: list[Stem]


class StemJob(TypedDict):
    task: Task
    stem: Stem


class DraftJob(TypedDict):
    task: Task
    draft: Draft


class BranchState(StemJob, BranchOutput):
    """One first token's subgraph."""

    forks: list[Stem]
    drafts: Annotated[list[Draft], operator.add]
