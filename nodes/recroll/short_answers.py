"""Writes a round of reasoning, and draws a short answer from it that has not been rejected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...llm_backends import Token
from ..answers.answer import Answer, Reasoning
from ..answers.formats import format_of
from ..decoding import thinking
from ..decoding.transcript import Transcript
from ..decoding.writing import new_transcript, record, replayed, write
from ..runtime.events import Label
from .adaptive.findings import rejected_answers
from .adaptive.forks import forks_in, key_words
from .state import RecRollState, planned_tokens
from .strategies import RecRollRun, Strategies, is_adaptive, temperature_of
from .trace.room import round_room
from .trace.segments import trace_ids, trace_text

_FORKS_TRIED = 3


@dataclass(frozen=True)
class Written:
    """A round's text and its answer. `tokens` counts all that was generated for them."""

    text: Transcript
    answer: Answer
    tokens: int
    half_thought: int = 0
    """Where the reply begins, if the thought before it was cut off."""
    vote_confidence: float | None = None


async def write_short(
    state: RecRollState, run: RecRollRun, strategies: Strategies, label: Label, seed: int
) -> Written:
    """Writes the round. If its answer was rejected before, it tries those that came close."""
    task = state["task"]
    rejected = rejected_answers(state["history"]) if is_adaptive(run, strategies, task) else []
    if not rejected:
        return await _write(state, run, strategies, label, seed, planned_tokens(state))

    def is_repeat(answer: str) -> bool:
        return any(format_of(task).same(answer, earlier) for earlier in rejected)

    # Only the text that the round keeps goes to the stream.
    quiet = replace(run, emit=lambda event: None)
    kept = first = await _write(state, quiet, strategies, label, seed, planned_tokens(state))
    spent, reply = first.tokens, first.answer.written
    if first.answer.text and first.text.finish_reason == "stop" and is_repeat(first.answer.text):
        words = key_words(first.answer.text)
        forks = [(fork, False) for fork in await forks_in(run, first.text, words)]
        forks += [(fork, True) for fork in await forks_in(run, reply, words)] if reply else []
        for fork, is_in_reply in sorted(forks, key=lambda pair: -pair[0][-1].prob)[:_FORKS_TRIED]:
            if is_in_reply:
                answer = await draw_answer(state, quiet, strategies, first.text, label, start=fork)
                other = Written(first.text, answer, answer.generated_tokens - len(fork))
            else:
                other = await _write(state, quiet, strategies, label, seed, fork)
            spent += other.tokens
            if other.answer.text and not is_repeat(other.answer.text):
                kept = other
                break
    streaming = replace(run, calls=None)
    await write(streaming, kept.text, label)  # it has ended, so this only streams it
    if reply := kept.answer.written:
        reply.finish_reason = reply.finish_reason or "stop"
        await write(streaming, reply, {**label, "part": "answer"})
    return replace(kept, tokens=spent)


async def draw_answer(
    state: RecRollState,
    run: RecRollRun,
    strategies: Strategies,
    text: Transcript,
    label: Label,
    *,
    half_thought: int = 0,
    start: Sequence[Token] = (),
) -> Answer:
    """Extracts the answer from the trace and the round's `text`."""
    trace, stack, task = state["trace"], state["stack"], state["task"]
    # Kept text may hold the start of the answer, but a summary holds an earlier round's.
    if stack and run.settings.traceback != "sdlg":
        trace = trace[stack[-1]["position"] + 1 :]
    whole = text.boundaries[-1]
    own = "".join(text.pieces[:whole])
    reasoning = Reasoning(
        own[half_thought:] if half_thought else trace_text(trace) + own,
        trace_ids(state["trace"]) + text.token_ids[:whole],
        text.finish_reason == "length",
        answer_start=start,
    )
    return await format_of(task).extract(run, task, reasoning, label, strategies.extractor)


async def _write(
    state: RecRollState,
    run: RecRollRun,
    strategies: Strategies,
    label: Label,
    seed: int,
    start: Sequence[Token],
) -> Written:
    task, written, settings = state["task"], trace_ids(state["trace"]), run.settings
    text = replayed(new_transcript(run, task, written, settings.max_new_tokens), start)
    given = len(text.tokens)
    options = {"temperature": _temperature(state, run, strategies, start), "seed": seed}
    await write(replace(run, calls=None), text, label, **options)
    # The model did not choose the start, so that counts as context.
    end = [token for token in text.received[-1:] if token.id in run.tokenizer.end_ids]
    record(run, "reasoning", [*text.context, *text.token_ids[:given]], text.tokens[given:] + end)

    half_thought, is_cut_off = 0, text.finish_reason == "length"
    may_go_on = is_adaptive(run, strategies, task) and state["round"] + 1 < settings.max_rounds
    if is_cut_off and not may_go_on:
        reserved = round_room(run, strategies, task, partial=True) - settings.max_new_tokens
        replied = await thinking.let_reply(run, task, written, text.tokens, label, reserved)
        text, half_thought = replied or (text, 0)
    is_watched = strategies.verifier or strategies.criteria or settings.criteria
    if is_cut_off and may_go_on and task["thinking"] and not is_watched:
        answer = Answer("")  # nobody is waiting for a guess from half a thought
    else:
        answer = await draw_answer(state, run, strategies, text, label, half_thought=half_thought)
    tokens = len(text.tokens) - given + answer.generated_tokens
    return Written(text, answer, tokens, half_thought)


def _temperature(
    state: RecRollState, run: RecRollRun, strategies: Strategies, start: Sequence[Token]
) -> float:
    """A round that has nothing to set it apart from an earlier one must be sampled."""
    plan = state.get("plan")
    is_bare = bool(plan and plan["move"] in ("restart", "repair") and not start)
    is_greedy = is_adaptive(run, strategies, state["task"]) and not is_bare
    return temperature_of(run.settings, is_greedy=is_greedy)
