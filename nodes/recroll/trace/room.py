"""How much of the context window a round can take at its longest."""

from dataclasses import replace
from typing import Any

from ...decoding import thinking
from ...formats.short_answer import answer_room
from ...runtime.run import Run
from ...runtime.settings import Settings, changed, non_default
from ...voting.self_check import check_room
from ..settings import RecRollSettings
from ..strategies import RecRollRun, criteria_names, feedback_name
from .summary import request_room, summary_room

_INHERITED = {
    "max_new_tokens",
    "max_reply_tokens",
    "max_answer_tokens",
    "answer_template",
    "extraction",
}


def inner_settings(run: RecRollRun) -> Settings:
    """Returns the `generate` graph's settings for this run.

    It inherits what it leaves at the default, and no path outgrows a round.
    """
    inner, limit = run.strategies.generate.settings, run.settings.max_new_tokens
    inherited = run.settings.model_dump(include=_INHERITED - non_default(inner).keys())
    inner = changed(inner, {**inherited, **run.settings.generate_context})
    return changed(inner, {"max_new_tokens": min(inner.max_new_tokens, limit)})


def round_room(run: RecRollRun, *, partial: bool) -> int:
    """Counts the most tokens that a round can add to the trace that it starts from.

    Its answer, its check and its summary each follow the trace, not one another.
    """
    informed = bool(run.strategies.verifier) and feedback_name(run.settings) == "informed_summary"
    request = request_room(run, partial=partial, informed=informed)
    after = [answer_room(run), len(thinking.closing(run, [])) + request]
    if "confident" in criteria_names(run):
        after.append(check_room(run))
    if run.strategies.generate:
        inner: Run[Any] = replace(run, settings=inner_settings(run))
        after.append(check_room(inner))
        if isinstance(inner.settings, RecRollSettings):
            own = summary_room(inner) + request_room(inner, partial=False, informed=True)
            after.append(own + check_room(inner))
    return run.settings.max_new_tokens + max(after)


def trace_room(run: RecRollRun, *, partial: bool) -> int:
    """Counts the tokens of the longest trace that a round can start from."""
    free = run.tokenizer.context_window - len(run.task["token_ids"])
    return free - round_room(run, partial=partial)
