"""Writes a round's text, and extracts its answer."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from ...llm_backends import Token
from ..decoding import thinking
from ..decoding.generate import derive_seed, new_transcript, record, replayed, write
from ..decoding.transcript import Transcript
from ..formats import format_of
from ..formats.answer import Answer, Reasoning
from ..runtime.events import Label
from ..runtime.state import Evidence
from ..voting.groups import agreeing
from .state import RecRollState, Reply
from .strategies import RecRollRun
from .trace.room import round_room
from .trace.segments import trace_ids, trace_text

FORKS_TRIED = 3
"""How many forks of a round may be written in search of an answer that has not been rejected."""


@dataclass(frozen=True)
class Written:
    """A round's text and its answer. `tokens` counts all that was generated for them."""

    text: Transcript
    answer: Answer
    tokens: int
    half_thought: int = 0
    """Where the reply begins, if the thought before it was cut off."""
    vote_confidence: float | None = None
    reply: Reply | None = None
    evidence: Evidence | None = None


Tries = AsyncGenerator[Written, None]


def round_label(state: RecRollState) -> Label:
    return {"round": state["round"] + 1, "part": "reasoning"}


def round_seed(state: RecRollState, run: RecRollRun) -> int:
    return derive_seed(run.settings.seed, state["round"] + 1, "generate")


async def first_not_rejected(
    state: RecRollState,
    run: RecRollRun,
    rejected: dict[int, str],
    tries: Callable[[RecRollRun], Tries],
) -> Written:
    """Returns the first of `tries(run)` whose answer is not in `rejected`, or else the last.

    Only that one goes to the stream.
    """
    tried, same = list[Written](), format_of(run.task).same
    async with aclosing(tries(run.quiet if rejected else run)) as more:
        async for written in more:
            tried.append(written)
            if not agreeing(written.answer.text, rejected, same):
                break
    kept, label = tried[-1], round_label(state)
    if rejected:
        await write(run.unrecorded, kept.text, label)  # it has ended, so this only streams it
        if reply := kept.answer.written:
            reply.finish_reason = reply.finish_reason or "stop"
            await write(run.unrecorded, reply, {**label, "part": "answer"})
    return kept


async def write_reasoning(
    state: RecRollState,
    run: RecRollRun,
    start: Sequence[Token],
    temperature: float,
    *,
    may_go_on: bool = False,
) -> Written:
    """Continues the trace and `start`, and extracts a short answer.

    A thought that is cut off is closed and made to reply, unless it `may_go_on` in the next round.
    """
    written, settings = trace_ids(state["trace"]), run.settings
    text = replayed(new_transcript(run, written, settings.max_new_tokens), start)
    given, label = len(text.tokens), round_label(state)
    await write(run.unrecorded, text, label, temperature=temperature, seed=round_seed(state, run))
    # The model did not choose the start, so that counts as context.
    context = [*text.context, *text.token_ids[:given]]
    record(run, "reasoning", context, text.tokens[given:] + text.end)

    half_thought, is_cut_off = 0, text.finish_reason == "length"
    if is_cut_off and not may_go_on:
        reserved = round_room(run, partial=True) - settings.max_new_tokens
        replied = await thinking.let_reply(run, written, text.tokens, label, reserved)
        text, half_thought = replied or (text, 0)
    is_watched = run.strategies.verifier or run.strategies.criteria or settings.criteria
    if is_cut_off and may_go_on and run.task["thinking"] and not is_watched:
        answer = Answer("")  # nothing would read a guess from half a thought
    else:
        answer = await draw_answer(state, run, text, half_thought=half_thought)
    return Written(text, answer, len(text.tokens) - given + answer.generated_tokens, half_thought)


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
    own = "".join(text.pieces[:whole])
    reasoning = Reasoning(
        own[half_thought:] if half_thought else trace_text(trace) + own,
        trace_ids(state["trace"]) + text.token_ids[:whole],
        text.finish_reason == "length",
        round_label(state),
        answer_start=start,
    )
    return await format_of(run.task).extract(run, reasoning)
