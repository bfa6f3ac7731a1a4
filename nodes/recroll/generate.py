"""The generate node: continues the trace, splits it into segments and extracts the answer."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from ..decoding.transcript import Transcript
from ..formats import Start, format_of
from ..runtime.checks import checked_list
from ..runtime.state import Update
from .inner_graph import write_by_graph
from .policies import WholePolicy, policy_of
from .rounds import Written, draw_answer, round_label, write_reasoning
from .state import (
    PlannedFork,
    RecRollState,
    Round,
    TraceSegment,
    planned_tokens,
    trace_ids,
    trace_text,
    with_calls,
)
from .strategies import RecRollRun
from .trace import apply_edits, segments_between

# Each ends where the next segment's text starts.
_SEPARATORS = {
    "paragraph": re.compile(r"\n[^\S\n]*\n\s*"),
    "line": re.compile(r"\n\s*"),
    # Not after the number that opens a list item.
    "sentence": re.compile(
        r"\n\s*|(?<!^\d)(?<!^\d\d)[.!?][\"')*]*\s+(?![a-z\s])|[\u3002\uff01\uff1f]\s*", re.M
    ),
}


async def generate(state: RecRollState, run: RecRollRun) -> Update:
    edits = apply_edits(state, run)
    state = cast(RecRollState, {**state, **edits})
    if fork := state["plan"] and state["plan"].get("fork"):
        written = await _write_fork(state, run, fork)
    elif run.strategies.generate and "parts" not in run.task:
        written = await write_by_graph(state, run)
    else:
        written = await policy_of(state, run).write()
    return {**edits, **await add_round(state, run, written)}


async def add_round(state: RecRollState, run: RecRollRun, written: Written) -> Update:
    """Makes the next round of a text, and adds its segments to the trace."""
    text, number = written.text, state["round"] + 1
    segments = await _segments(run, text)
    current = Round(
        round=number,
        text=trace_text(segments),
        kept_text=trace_text(state["trace"]),
        kept_segments=[
            one["token_ids"] if one["is_summary"] else len(one["token_ids"])
            for one in state["trace"]
        ],
        kept_stack=state["stack"],
        answer=written.answer.text,
        tokens=text.pieces,
        token_ids=text.token_ids,
        probs=text.probs,
        answer_probs=written.answer.probs,
        verdict=None,
        vote_confidence=written.vote_confidence,
        self_check=None,
        rollback_to=0,
        summary=None,
        finish_reason="length" if written.half_thought else text.finish_reason or "length",
        context_tokens=len(text.context),
        generated_tokens=written.tokens,
    )
    if fork := state["plan"] and state["plan"].get("fork"):
        current.update(parent=fork["parent"], given=fork["given"])
    elif plan := state["plan"]:
        current["move"] = plan["move"]
    if written.inner_confidence is not None:
        current["inner_confidence"] = written.inner_confidence
    if text.sure_at is not None:
        current["is_sure"] = True
    if written.evidence:
        current["evidence"] = written.evidence
    if written.reply:
        current["reply"] = written.reply
    return {
        "round": number,
        "current": with_calls(current, run.calls),
        "summary": None,
        "plan": None,
        "trace": state["trace"] + segments,
    }


async def _write_fork(state: RecRollState, run: RecRollRun, fork: PlannedFork) -> Written:
    """Completes a fork by hand greedily. No policy may try another text in its place."""
    form, tokens = format_of(run.task), planned_tokens(state)
    if form.follows_reasoning:
        return await write_reasoning(state, run, tokens, 0.0)
    start = Start(tokens, fork["chance"], fork["is_constrained"])
    prompt = run.task["token_ids"] + trace_ids(state["trace"])
    after_trace = replace(run, task={**run.task, "token_ids": prompt})
    text = await form.write(after_trace, start, round_label(state))
    answer = await draw_answer(state, run, text)
    return await WholePolicy(state, run).weighed(text, answer, start, {})


async def _segments(run: RecRollRun, text: Transcript) -> list[TraceSegment]:
    if run.strategies.segmenter:
        parts = checked_list(await run.call(run.strategies.segmenter, text.text), "segmenter")
        return split_segments(text, _starts_of_parts(text.text, parts))
    unit = "token" if run.settings.traceback == "sdlg" else run.settings.segment_by
    return split_segments(text, starts_by_unit(text, unit))


def starts_by_unit(transcript: Transcript, unit: str) -> list[int]:
    """Returns the offsets in the text at which segments start."""
    text = transcript.text
    if unit == "token":
        return transcript.offsets
    first = len(text) - len(text.lstrip())
    return [gap.end() for gap in _SEPARATORS[unit].finditer(text, first)]


def _starts_of_parts(text: str, parts: Iterable[object]) -> list[int]:
    """Finds where a user's segments start. What lies between two goes with the earlier."""
    starts, position = [], 0
    for part in filter(None, parts):
        if not isinstance(part, str) or (start := text.find(part, position)) < 0:
            raise ValueError(f"segmenter must return parts of the text in order, not {part!r}.")
        starts.append(start)
        position = start + len(part)
    return starts[1:]


def split_segments(transcript: Transcript, starts: Iterable[int]) -> list[TraceSegment]:
    """Cuts a transcript into segments at `starts`, between tokens.

    A token that spans a start opens the later segment. An unfinished character is left out.
    """
    cuts = {transcript.boundary_before(start) for start in starts if start < len(transcript.text)}
    return segments_between(transcript, {0, *cuts, transcript.boundaries[-1]})
