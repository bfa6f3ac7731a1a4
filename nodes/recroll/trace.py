"""The trace: the segments and summaries that follow the prompt in the model's context.

A rollback keeps some segments, as many as the window and the stack allow, and replaces the rest.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from ...llm_backends.protocol import check_token_ids
from ..decoding import thinking
from ..decoding.transcript import Pieces, Transcript
from ..formats import answer_room, format_of
from ..runtime.checks import checked_integer
from ..runtime.run import Run
from ..runtime.settings import Settings, changed, non_default
from ..runtime.state import Update
from ..voting.self_check import check_room
from .settings import RecRollSettings
from .state import Frame, RecRollState, TraceSegment, trace_ids, trace_text, with_calls
from .strategies import RecRollRun, criteria_names, feedback_name
from .summary import request_room, summary_room, summary_segment

_INHERITED = {
    "max_new_tokens",
    "max_reply_tokens",
    "max_answer_tokens",
    "answer_template",
    "extraction",
}


def segments_between(text: Transcript, cuts: Iterable[int]) -> list[TraceSegment]:
    """Cuts a transcript into segments. `cuts` counts tokens, and includes both ends."""
    ids, probs = text.token_ids, text.probs
    return [
        TraceSegment(
            text="".join(text.pieces[start:end]),
            is_summary=False,
            token_ids=ids[start:end],
            probs=probs[start:end],
        )
        for start, end in pairwise(sorted(cuts))
    ]


def checked_rollback(keep: object, state: RecRollState) -> int:
    return checked_integer(keep, 0, len(state["trace"]), "A traceback's number of segments to keep")


def most_to_keep(state: RecRollState, run: RecRollRun) -> int:
    """Returns the most segments that a rollback may keep.

    The stack's depth and the window limit it, and the summary must stay inside a thinking block.
    """
    stack, depth = state["stack"], run.settings.resolved("max_depth")
    most = most_that_fits(state, run, summary_room(run))
    if len(stack) >= depth:  # the new frame must replace the top one
        most = min(most, stack[depth - 1]["position"])
    end = trace_text(state["trace"]).find(run.chat.close_thinking)
    return min(most, segment_at(state, end)) if run.task["thinking"] and end >= 0 else most


def most_that_fits(state: RecRollState, run: RecRollRun, more: int = 0) -> int:
    """Returns the most segments that leave room for `more` tokens, and then another round."""
    lengths = accumulate(len(segment["token_ids"]) for segment in state["trace"])
    return bisect_right([*lengths], _trace_room(run, partial=True) - more)


def segment_at(state: RecRollState, offset: int) -> int:
    return Pieces(segment["text"] for segment in state["trace"]).token_at(offset)


def apply_edits(state: RecRollState, run: RecRollRun) -> Update:
    """Does the last rollback again if its summary has been reworded since."""
    if not state["history"]:
        return {}
    # The last round may have no summary of its own, and still be given one.
    is_added = state["stop_reason"] == "max_rounds" and state["summary"]
    if (last := state["history"][-1])["summary"] is None and not is_added:
        return {}
    if state["rollback_to"] != last["rollback_to"]:
        raise ValueError(
            f"The trace is already rolled back to {last['rollback_to']}. To change rollback_to, "
            "go on from the checkpoint before the feedback node."
        )
    if state["summary"] in (None, last["summary"]):
        return {}
    keep = state["rollback_to"]
    if state["plan"]:  # it kept no room for a summary
        # A whole answer starts anew after a summary, so nothing of the last may stand before it.
        keep = min(keep, most_to_keep(state, run)) if format_of(run.task).follows_reasoning else 0
    return roll_back({**state, "current": last}, run.unrecorded, keep, state["summary"])


def roll_back(
    state: RecRollState, run: RecRollRun, keep: int, result: object, spent: int = 0
) -> Update:
    """Replaces the trace after `keep` segments with `result`: a summary's text, or token ids.

    `spent` is the number of tokens that the model generated for it.
    """
    number = state["round"]
    if isinstance(result, str):
        summary, segment = result, summary_segment(run, result)
    elif isinstance(result, list | tuple):
        check_token_ids(result, run.tokenizer, "The feedback")
        summary = run.tokenizer.decode(result)
        segment = TraceSegment(text=summary, is_summary=True, token_ids=list(result), probs=[])
    else:
        raise ValueError(f"The feedback or summary must be text or token ids, not {result!r}.")
    trace = [*state["trace"][:keep], segment]
    room = _trace_room(run, partial=keep > 0)
    if number < run.settings.max_rounds and len(trace_ids(trace)) > room:
        raise ValueError(
            f"The feedback has {len(segment['token_ids'])} tokens, too many for another round in "
            f"the model's context window of {run.tokenizer.context_window}. Shorten it, or raise "
            "max_summary_tokens so that room is kept for it."
        )
    update = cut_back(state, run, keep, summary, spent)
    frame = Frame(position=keep, text=summary, round=number)
    return {**update, "stack": [*update["stack"], frame], "trace": trace}


def cut_back(state: RecRollState, run: RecRollRun, keep: int, summary: str, spent: int) -> Update:
    """Removes the trace and its frames after `keep` segments, and adds the round to `history`."""
    trace, played = state["trace"][:keep], with_calls(state["current"], run.calls)
    played["generated_tokens"] += spent
    played["kept_characters"] = len(trace_text(trace))
    return {
        "rollback_to": keep,
        "summary": summary,
        "plan": None,
        "stack": [frame for frame in state["stack"] if frame["position"] < keep],
        "history": [{**played, "rollback_to": keep, "summary": summary}],
        "trace": trace,
    }


def inner_settings(run: RecRollRun) -> Settings:
    """Returns the `generate` graph's settings for this run.

    It inherits what it leaves at the default, and no path outgrows a round.
    """
    inner, limit = run.strategies.generate.settings, run.settings.token_limit
    inherited = run.settings.model_dump(include=_INHERITED - non_default(inner).keys())
    inner = changed(inner, {**inherited, **run.settings.generate_context})
    return changed(inner, {"max_new_tokens": min(inner.token_limit, limit)})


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
    return run.settings.token_limit + max(after)


def _trace_room(run: RecRollRun, *, partial: bool) -> int:
    """Counts the tokens of the longest trace that a round can start from."""
    free = run.tokenizer.context_window - len(run.task["token_ids"])
    return free - round_room(run, partial=partial)
