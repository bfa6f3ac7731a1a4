"""The generate node: continues the trace, splits it into segments and extracts the answer."""

from typing import cast

from ..decoding.transcript import Transcript
from ..runtime.checks import checked_list
from ..runtime.state import Update
from .inner_graph import write_by_graph
from .policies import policy_of
from .state import RecRollState, Round, TraceSegment, with_calls
from .strategies import RecRollRun
from .trace.rollback import apply_edits
from .trace.segments import split_segments, starts_by_unit, starts_of_parts, trace_text


async def generate(state: RecRollState, run: RecRollRun) -> Update:
    edits = apply_edits(state, run)
    state, number = cast(RecRollState, {**state, **edits}), state["round"] + 1
    if run.strategies.generate:
        written = await write_by_graph(state, run)
    else:
        written = await policy_of(state, run).write()
    text = written.text
    segments = await _segments(run, text)
    current = Round(
        round=number,
        text=trace_text(segments),
        kept_text=trace_text(state["trace"]),
        answer=written.answer.text,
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
    if plan := state.get("plan"):
        current["move"] = plan["move"]
    if written.evidence:
        current["evidence"] = written.evidence
    if written.reply:
        current["reply"] = written.reply
    return {
        "round": number,
        "current": with_calls(current, run.calls),
        **edits,
        "summary": None,
        "plan": None,
        "trace": state["trace"] + segments,
    }


async def _segments(run: RecRollRun, text: Transcript) -> list[TraceSegment]:
    if run.strategies.segmenter:
        parts = checked_list(await run.call(run.strategies.segmenter, text.text), "segmenter")
        return split_segments(text, starts_of_parts(text.text, parts))
    unit = "token" if run.settings.traceback == "sdlg" else run.settings.segment_by
    return split_segments(text, starts_by_unit(text, unit))
