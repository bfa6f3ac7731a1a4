"""The generate node: continues the trace, splits it into segments and extracts the answer."""

from dataclasses import replace
from typing import cast

from ..answers.answer import Answer
from ..answers.formats import format_of
from ..decoding import thinking
from ..decoding.transcript import Transcript
from ..decoding.writing import derive_seed, new_transcript, replayed, write
from ..runtime.checks import checked_list
from ..runtime.events import Label
from ..runtime.settings import changed
from ..runtime.state import Update
from .inner_graph import winning_tokens
from .settings import RecRollSettings
from .short_answers import Written, draw_answer, write_short
from .state import RecRollState, Round, TraceSegment, planned_tokens, with_calls
from .strategies import RecRollRun, Strategies
from .trace.rollback import apply_edits
from .trace.room import inner_settings, round_room
from .trace.segments import split_segments, starts_by_unit, starts_of_parts, trace_ids, trace_text
from .whole_answers import write_whole

_CONSTRAINTS = {"labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls"}


async def generate(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    edits = apply_edits(state, run, strategies)
    state = cast(RecRollState, {**state, **edits})
    number = state["round"] + 1
    label: Label = {"round": number, "part": "reasoning"}
    seed = derive_seed(run.settings.seed, number, "generate")
    written = await _write(state, run, strategies, label, seed)
    text = written.text
    segments = await _segments(run, strategies, text)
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
    return {
        "round": number,
        "current": with_calls(current, run.calls),
        "summary": None,
        **edits,
        "plan": None,
        "trace": state["trace"] + segments,
    }


async def _write(
    state: RecRollState, run: RecRollRun, strategies: Strategies, label: Label, seed: int
) -> Written:
    if strategies.generate:
        written = await _search(state, run, strategies, seed)
        await write(run, written.text, label)  # it has ended, so this only streams it
        if not (strategies.extractor or run.settings.answer_pattern):
            return written
    elif format_of(state["task"]).name == "short":
        return await write_short(state, run, strategies, label, seed)
    else:
        text, probability, spent = await write_whole(state, run, label, seed)
        written = Written(text, Answer(""), spent, vote_confidence=probability)
    answer = await draw_answer(state, run, strategies, written.text, label)
    return replace(written, answer=answer, tokens=written.tokens + answer.generated_tokens)


async def _search(
    state: RecRollState, run: RecRollRun, strategies: Strategies, seed: int
) -> Written:
    """Runs the `generate` graph from the context, and takes its winning reasoning."""
    task, graph, limit = state["task"], strategies.generate, run.settings.max_new_tokens
    after = trace_ids(state["trace"])
    # Its winner may have had to reply past the budget.
    reserved = round_room(run, strategies, task, partial=True) - limit
    room = limit + thinking.reply_room(run, task, len(after) + limit, reserved)
    text = replayed(new_transcript(run, task, after, room), planned_tokens(state)[: limit - 1])
    inner = inner_settings(run, graph.settings)
    changes = {
        "seed": seed,
        "stop": [*task["stop"], *run.settings.stop, *inner.stop],
        "max_new_tokens": min(inner.max_new_tokens, limit - len(text.tokens)),
        **run.settings.model_dump(include=_CONSTRAINTS),
    }
    if (kind := format_of(task).name) in ("short", "code", "text"):
        changes["answer_format"] = kind
    if isinstance(inner, RecRollSettings):
        changes["record_calls"] = True
    context = [*text.context, *text.token_ids]
    result = await run.invoke(graph, {"prompt_ids": context}, context=changed(inner, changes))
    tokens, reason = winning_tokens(result, len(context), run.tokenizer)
    replayed(text, tokens)
    text.finish_reason = text.finish_reason or reason
    spent = result["usage"]["generated_tokens"]
    return Written(text, Answer(result["answer"]), spent, vote_confidence=result["confidence"])


async def _segments(
    run: RecRollRun, strategies: Strategies, text: Transcript
) -> list[TraceSegment]:
    if strategies.segmenter:
        parts = checked_list(await run.call(strategies.segmenter, text.text), "segmenter")
        return split_segments(text, starts_of_parts(text.text, parts))
    unit = "token" if run.settings.traceback == "sdlg" else run.settings.segment_by
    return split_segments(text, starts_by_unit(text, unit))
