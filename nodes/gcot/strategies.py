"""The user's functions. Each replaces the strategy that the settings name, and may be async."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel

from ..formats import Extractor
from ..runtime.run import Run
from ..shared.execution import Executor
from ..voting.selector.model import Selector
from .settings import GCoTSettings
from .state import AnsweredDraft, Path

Branching = Callable[[int], Sequence[int] | Awaitable[Sequence[int]]]
Backtracking = Callable[[list[float]], Sequence[int] | Awaitable[Sequence[int]]]
Scoring = Callable[[AnsweredDraft, list[AnsweredDraft]], float | Awaitable[float]]
Verifier = Callable[[str, AnsweredDraft], Any]
Aggregation = Callable[[list[Path]], Sequence[Sequence[int]] | Awaitable[Sequence[Sequence[int]]]]
Representative = Callable[[list[Path]], int | Awaitable[int]]


@dataclass(frozen=True, kw_only=True)
class Strategies:
    branching: Branching | None = None
    backtracking: Backtracking | None = None
    extractor: Extractor | None = None
    scoring: Scoring | None = None
    verifier: Verifier | None = None
    execute: Executor | None = None
    aggregation: Aggregation | None = None
    representative: Representative | None = None
    embeddings: Embeddings | None = None
    judge: BaseChatModel | None = None
    selector: Selector | None = None

    def __post_init__(self) -> None:
        if self.selector and self.scoring:
            raise ValueError("A selector weighs the paths itself, so it takes no scoring function.")


GCoTRun = Run[GCoTSettings, Strategies]


def how_paths_start(settings: GCoTSettings, strategies: Strategies) -> str:
    """Returns the `branching` setting, or "given" if the user has chosen the ranks."""
    return "given" if strategies.branching or settings.ranks else settings.branching
