"""The user's functions and models. A function may be async."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel

from ..formats import Extractor
from ..runtime.run import Run
from ..shared.execution import Executor
from ..voting.selector.model import Selector
from .attempt import Attempt
from .settings import SAMPLING_TEMPERATURE, RecRollSettings

Segmenter = Callable[[str], Sequence[str] | Awaitable[Sequence[str]]]
Verifier = Callable[[Attempt], Any]
Traceback = Callable[[Attempt], int | Awaitable[int]]
Criteria = Callable[[Attempt], bool | Awaitable[bool]]
Feedback = Callable[[Attempt], str | Sequence[int] | Awaitable[str | Sequence[int]]]
WordImportance = Callable[[str], list[tuple[int, int]]]
"""The character spans of a text's words, the most important first."""


@dataclass(frozen=True, kw_only=True)
class Strategies:
    rank_words: WordImportance
    generate: Any = None
    """One of our graphs, which this layer cannot name."""
    segmenter: Segmenter | None = None
    extractor: Extractor | None = None
    verifier: Verifier | None = None
    execute: Executor | None = None
    traceback: Traceback | None = None
    criteria: Sequence[Criteria] = ()
    feedback: Feedback | None = None
    summariser: BaseChatModel | None = None
    embeddings: Embeddings | None = None
    selector: Selector | None = None


RecRollRun = Run[RecRollSettings, Strategies]


def has_own_feedback(settings: RecRollSettings, given: Collection[str]) -> bool:
    return bool(settings.feedback) or "feedback" in given or "summariser" in given


def uses_default_loop(settings: RecRollSettings, given: Collection[str]) -> bool:
    """Holds if `adaptive` is named, or if the user has chosen no part of the paper's loop."""
    if settings.traceback or "traceback" in given:
        return settings.traceback == "adaptive" and "traceback" not in given
    return not has_own_feedback(settings, given)


def temperature_of(settings: RecRollSettings, *, is_greedy: bool = False) -> float:
    """Returns the `temperature` setting; if that is unset, 0 where `is_greedy` and else 0.6."""
    if settings.temperature is None:
        return 0.0 if is_greedy else SAMPLING_TEMPERATURE
    return settings.temperature


def criteria_names(run: RecRollRun) -> Sequence[str]:
    settings, strategies = run.settings, run.strategies
    if settings.criteria is None:
        # That code runs does not show that it is right, so a vote decides.
        usual = ["settled"] if strategies.execute else ["verified"] if strategies.verifier else []
        return [] if strategies.criteria else usual
    return [name for name in settings.criteria if name != "never"]


def feedback_name(settings: RecRollSettings) -> str:
    return settings.feedback or (
        "second_token" if settings.traceback == "sdlg" else "informed_summary"
    )
