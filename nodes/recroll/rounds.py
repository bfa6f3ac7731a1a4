"""Writes a round's text, and extracts its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...llm_backends import Token
from ..decoding import thinking
from ..decoding.early_exit import reason
from ..decoding.generate import derive_seed, new_transcript, record, stream, write
from ..decoding.transcript import Transcript
from ..formats import Answer, Reasoning, format_of
from ..runtime.events import Label
from ..runtime.state import Evidence
from .state import RecRollState, Reply, trace_ids, trace_text
from .strategies import RecRollRun
from .trace import round_room


@dataclass(frozen=True)
class Written:
    """A round's text and its answer. `tokens` counts all that was generated for them."""

    text: Transcript
    answer: Answer
    tokens: int
    half_thought: int = 0
    """Where the reply begins, if the thought before it was cut off."""
    vote_confidence: float | None = None
    inner_confidence: float | None = None
    reply: Reply | None = None
    evidence: Evidence | None = None


def round_label(state: RecRollState) -> Label:
    return {"round": state["round"] + 1, "part": "reasoning"}


def round_seed(state: RecRollState, run: RecRollRun) -> int:
    return derive_seed(run.settings.seed, state["round"] + 1, "generate")


def stream_round(state: RecRollState, run: RecRollRun, written: Written) -> None:
    """Streams a round that was written quietly, since it might have been passed over."""
    stream(run, written.text, label := round_label(state))
    if answer := written.answer.written:
        answer.finish_reason = answer.finish_reason or "stop"
        stream(run, answer, {**label, "part": "answer"})


async def write_reasoning(
    state: RecRollState,
    run: RecRollRun,
    start: Sequence[Token],
    temperature: float,
    *,
    may_go_on: bool = False,
    may_exit: bool = False,
) -> Written:
    """Continues the trace and `start`, and extracts a short answer.

    A thought that is cut off is closed and made to reply, unless it `may_go_on` in the next round.
    With `may_exit`, it ends as soon as its answer is sure.
    """
    written, settings = trace_ids(state["trace"]), run.settings
    text = new_transcript(run, written, settings.token_limit).replay(start)
    given, label = len(text.tokens), round_label(state)
    options: dict[str, Any] = {"temperature": temperature, "seed": round_seed(state, run)}
    await (reason if may_exit else write)(run.unrecorded, text, label, **options)
    # The model chose neither the start, which counts as context, nor an early exit.
    record(run, "reasoning", text.prefix(given), [*text.tokens, *text.end][given : text.sure_at])
    trials = text.discarded

    half_thought, is_cut_off = 0, text.finish_reason == "length"
    if is_cut_off and not may_go_on:
        reserved = round_room(run, partial=True) - settings.token_limit
        replied = await thinking.let_reply(run, written, text.tokens, label, reserved)
        text, half_thought = replied or (text, 0)
    is_watched = run.strategies.verifier or run.strategies.criteria or settings.criteria
    if is_cut_off and may_go_on and run.task["thinking"] and not is_watched:
        answer = Answer("")  # nothing would read a guess from half a thought
    else:
        answer = await draw_answer(state, run, text, half_thought=half_thought)
    spent = len(text.tokens) - given + trials + answer.generated_tokens
    return Written(text, answer, spent, half_thought)


async def draw_answer(
    state: RecRollState,
    run: RecRollRun,
    text: Transcript,
    *,
    half_thought: int = 0,
    start: Sequence[Token] = (),
) -> Answer:
    """Extracts the answer from the trace and the round's `text`."""
    trace, stack = state["trace"], state["stack"]
    # Kept text may hold the start of the answer, but a summary holds an earlier round's.
    if stack and run.settings.traceback != "sdlg":
        trace = trace[stack[-1]["position"] + 1 :]
    whole = text.boundaries[-1]
    own = text.text[: text.offset_of(whole)]
    reasoning = Reasoning(
        own[half_thought:] if half_thought else trace_text(trace) + own,
        trace_ids(state["trace"]) + text.token_ids[:whole],
        text.finish_reason == "length",
        round_label(state),
        answer_start=start,
    )
    return await format_of(run.task).extract(run, reasoning)
