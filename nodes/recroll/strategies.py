"""The user's functions and models. A function may be async."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from ..answers.answer import Extractor
from ..answers.formats import format_of
from ..runtime.run import Run
from ..runtime.state import PreparedTask
from ..selection.selector import Selector
from .attempt import Attempt
from .settings import SAMPLING_TEMPERATURE, RecRollSettings

RecRollRun = Run[RecRollSettings]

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
    traceback: Traceback | None = None
    criteria: Sequence[Criteria] = ()
    feedback: Feedback | None = None
    summariser: BaseChatModel | None = None
    selector: Selector | None = None


def is_adaptive(run: RecRollRun, strategies: Strategies, task: PreparedTask) -> bool:
    """Tells whether the default moves apply: to a short answer, unless the user chose others."""
    settings, fields = run.settings, RecRollSettings.model_fields
    if strategies.traceback or format_of(task).name != "short":
        return False
    is_worded = any(
        getattr(settings, name) != fields[name].default
        for name in ("summary_prompt", "summary_template")
    )
    is_left_open = not (settings.traceback or has_own_feedback(settings, strategies) or is_worded)
    return is_left_open or settings.traceback == "adaptive"


def has_own_feedback(settings: RecRollSettings, strategies: Strategies) -> bool:
    return bool(settings.feedback or strategies.feedback or strategies.summariser)


def temperature_of(settings: RecRollSettings, *, is_greedy: bool = False) -> float:
    """Returns the user's temperature. `is_greedy` says what applies without one."""
    if settings.temperature is None:
        return 0.0 if is_greedy else SAMPLING_TEMPERATURE
    return settings.temperature


def criteria_names(settings: RecRollSettings, strategies: Strategies) -> Sequence[str]:
    if settings.criteria is None:
        return ["verified"] if strategies.verifier and not strategies.criteria else []
    return [name for name in settings.criteria if name != "never"]


def feedback_name(settings: RecRollSettings) -> str:
    return settings.feedback or (
        "second_token" if settings.traceback == "sdlg" else "informed_summary"
    )
