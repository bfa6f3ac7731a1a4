"""The generate node: continues the trace, splits it into segments and extracts the answer."""

from dataclasses import dataclass
from typing import Any, cast

from ..answers.answer import Reasoning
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
from .state import RecRollState, Round, TraceSegment, with_calls
from .strategies import RecRollRun, Strategies
from .trace.rollback import apply_edits
from .trace.room import inner_settings, round_room
from .trace.segments import split_segments, starts_by_unit, starts_of_parts, trace_ids, trace_text
from .whole_answers import write_whole

_CONSTRAINTS = {"labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls"}


@dataclass(frozen=True)
class _Generated:
    tokens: int
    answer: str = ""
    vote_confidence: float | None = None


async def generate(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    edits = apply_edits(state, run, strategies)
    state = cast(RecRollState, {**state, **edits})
    task, number, settings = state["task"], state["round"] + 1, run.settings
    written = trace_ids(state["trace"])
    text = new_transcript(run, task, written, settings.max_new_tokens)
    seed = derive_seed(settings.seed, number, "generate")
    label: Label = {"round": number, "part": "reasoning"}
    form, half_thought = format_of(task), 0
    reserved = round_room(run, strategies, task, partial=True) - settings.max_new_tokens
    if strategies.generate:
        # Its winner may have had to reply past the budget.
        text.max_tokens += thinking.reply_room(run, task, len(written) + text.max_tokens, reserved)
        generated = await _search(state, run, strategies.generate, text, seed)
        await write(run, text, label)  # it has ended, so this only streams it
    elif form.name == "short":
        await write(run, text, label, temperature=settings.temperature, seed=seed)
        if text.finish_reason == "length" and (
            replied := await thinking.let_reply(run, task, written, text.tokens, label, reserved)
        ):
            text, half_thought = replied
        generated = _Generated(len(text.tokens))
    else:
        text, probability, spent = await write_whole(state, run, label, seed)
        generated = _Generated(spent, vote_confidence=probability)
    segments = await _segments(run, strategies, text)
    trace = state["trace"] + segments

    answer, tokens, answer_probs = generated.answer, generated.tokens, []
    if not strategies.generate or strategies.extractor or settings.answer_pattern:
        # Kept text may hold the start of the answer, but a summary holds an earlier round's.
        since_summary = trace[state["stack"][-1]["position"] + 1 :] if state["stack"] else trace
        searched = trace if settings.traceback == "sdlg" else since_summary
        reasoning = Reasoning(
            text.text[half_thought:] if half_thought else trace_text(searched),
            trace_ids(trace),
            text.finish_reason == "length",
        )
        found = await form.extract(run, task, reasoning, label, strategies.extractor)
        answer, tokens = found.text, tokens + found.generated_tokens
        answer_probs = found.probs
    current = Round(
        round=number,
        text=trace_text(segments),
        kept_text=trace_text(state["trace"]),
        answer=answer,
        probs=text.probs,
        answer_probs=answer_probs,
        verdict=None,
        vote_confidence=generated.vote_confidence,
        self_check=None,
        rollback_to=0,
        summary=None,
        finish_reason="length" if half_thought else text.finish_reason or "length",
        context_tokens=len(text.context),
        generated_tokens=tokens,
    )
    return {
        "round": number,
        "current": with_calls(current, run.calls),
        "summary": None,
        **edits,
        "trace": trace,
    }


async def _search(
    state: RecRollState, run: RecRollRun, graph: Any, text: Transcript, seed: int
) -> _Generated:
    """Runs `graph` from the context, and adds its winning reasoning to `text`."""
    inner = inner_settings(run, graph.settings)
    stop = [*state["task"]["stop"], *run.settings.stop, *inner.stop]
    changes = {"seed": seed, "stop": stop, **run.settings.model_dump(include=_CONSTRAINTS)}
    if (kind := format_of(state["task"]).name) in ("short", "code", "text"):
        changes["answer_format"] = kind
    if isinstance(inner, RecRollSettings):
        changes["record_calls"] = True
    given = {"prompt_ids": list(text.context)}
    result = await run.invoke(graph, given, context=changed(inner, changes))
    tokens, reason = winning_tokens(result, len(text.context), run.tokenizer)
    replayed(text, tokens)
    text.finish_reason = text.finish_reason or reason
    return _Generated(result["usage"]["generated_tokens"], result["answer"], result["confidence"])


async def _segments(
    run: RecRollRun, strategies: Strategies, text: Transcript
) -> list[TraceSegment]:
    if strategies.segmenter:
        parts = checked_list(await run.call(strategies.segmenter, text.text), "segmenter")
        return split_segments(text, starts_of_parts(text.text, parts))
    unit = "token" if run.settings.traceback == "sdlg" else run.settings.segment_by
    return split_segments(text, starts_by_unit(text, unit))
