"""The nodes of the loop, and the two that open and close it."""

import operator
from typing import Any

from langgraph.types import Overwrite

from ..conversation import conclude
from ..equivalence import same_answer
from ..state import FORMAT_VERSION, Task, Update
from ..task import check_room, read_task
from ..writing import answer_room, new_transcript, write_answer
from .attempt import Criteria, Feedback, Traceback, view_attempt
from .sampling import RecRollRun, sample
from .segments import split_segments, trace_ids, trace_text
from .stack import limit_depth, limit_length, push_frame
from .state import Frame, RecRollState, Round, TraceSegment
from .summary import request_room, summary_room, summary_segment, write_summary


async def prepare(state: RecRollState, run: RecRollRun) -> Update:
    task = await run.call(read_task, state, run.tokenizer)
    needed = summary_room(run) + _round_room(run, partial=False)
    check_room(task, run.tokenizer, needed, "max_new_tokens or max_summary_tokens")
    return {
        "task": task,
        "round": 0,
        "trace": [],
        "stack": [],
        "history": Overwrite([]),
        "answer": "",
        "reasoning": "",
        "rounds": [],
        "stop_reason": None,
        "format_version": FORMAT_VERSION,
    }


async def generate(state: RecRollState, run: RecRollRun) -> Update:
    """Continues the trace, splits the new text into segments and extracts its answer."""
    task, number = state["task"], state["round"] + 1
    text = new_transcript(run, task, trace_ids(state["trace"]), run.settings.max_new_tokens)
    await sample(run, text, number, "reasoning")
    segments = split_segments(text, run.settings.segment_by)
    trace = state["trace"] + segments
    answer = await write_answer(run, task, trace_ids(trace), {"round": number})
    current = Round(
        text=trace_text(segments),
        answer=answer.text.strip(),
        rollback_to=0,
        summary=None,
        finish_reason=text.finish_reason or "length",
        context_tokens=len(text.context),
        generated_tokens=len(text.tokens) + len(answer.tokens),
    )
    update: Update = {"round": number, "current": current, "trace": trace}
    if current["answer"] or not state["answer"]:
        update |= {"answer": current["answer"], "reasoning": trace_text(trace)}
    return update


async def traceback(state: RecRollState, run: RecRollRun, *, choose: Traceback | None) -> Update:
    """Decides how many segments to keep: by default none, as in Algorithm 2."""
    trace = state["trace"]
    keep = 0 if choose is None else await run.call(choose, view_attempt(state, None))
    keep = limit_depth(_checked_rollback(keep, trace), state["stack"], run.settings.max_depth)
    room = _trace_room(run, state["task"], partial=True) - summary_room(run)
    return {"rollback_to": limit_length(keep, [len(s["token_ids"]) for s in trace], room)}


async def criteria(state: RecRollState, run: RecRollRun, *, is_met: Criteria | None) -> Update:
    """Ends the run if `is_met`: by default never, as in Algorithm 2."""
    keep = state["rollback_to"]
    if is_met is None or not await run.call(is_met, view_attempt(state, keep)):
        return {"stop_reason": None}
    return {"stop_reason": "criteria", "history": [{**state["current"], "rollback_to": keep}]}


async def feedback(state: RecRollState, run: RecRollRun, *, summarise: Feedback | None) -> Update:
    """Replaces the trace after `rollback_to` with a summary: by default the model's own."""
    keep, number = _checked_rollback(state["rollback_to"], state["trace"]), state["round"]
    if summarise is None:
        result, spent = await write_summary(state, run)
    else:
        result, spent = await run.call(summarise, view_attempt(state, keep)), 0
    segment = summary_segment(run, result)
    summary = result if isinstance(result, str) else segment["text"]
    trace = [*state["trace"][:keep], segment]
    is_last = number >= run.settings.max_rounds
    if not is_last and len(trace_ids(trace)) > _trace_room(run, state["task"], partial=keep > 0):
        raise ValueError(
            f"The feedback has {len(segment['token_ids'])} tokens, too many for another round in "
            f"the model's context window of {run.tokenizer.context_window}. Shorten it, or raise "
            "max_summary_tokens so that room is kept for it."
        )
    finished: Round = {
        **state["current"],
        "rollback_to": keep,
        "summary": summary,
        "generated_tokens": state["current"]["generated_tokens"] + spent,
    }
    return {
        "stack": push_frame(state["stack"], Frame(position=keep, text=summary, round=number)),
        "history": [finished],
        "stop_reason": "max_rounds" if is_last else None,
        "trace": trace,
    }


async def finish(state: RecRollState, run: RecRollRun) -> Update:
    """Returns the last candidate answer, or else the last summary."""
    rounds, candidate = state["history"], state["answer"]
    agreeing = sum(same_answer(candidate, r["answer"]) for r in rounds if r["answer"])
    last_summary = next((r["summary"] for r in reversed(rounds) if r["summary"]), "")
    shared = conclude(
        state["task"],
        run.settings,
        reasoning=state["reasoning"],
        answer=candidate or last_summary,
        generated_tokens=sum(r["generated_tokens"] for r in rounds),
    )
    return {**shared, "confidence": agreeing / len(rounds), "rounds": rounds}


def _round_room(run: RecRollRun, *, partial: bool) -> int:
    """A round at its longest. Its answer and its summary each follow the trace, not each other."""
    return run.settings.max_new_tokens + max(answer_room(run), request_room(run, partial=partial))


def _trace_room(run: RecRollRun, task: Task, *, partial: bool) -> int:
    """The longest trace that a round can start from."""
    return run.tokenizer.context_window - len(task["token_ids"]) - _round_room(run, partial=partial)


def _checked_rollback(keep: Any, trace: list[TraceSegment]) -> int:
    is_integer = hasattr(keep, "__index__") and not isinstance(keep, bool)
    if not (is_integer and 0 <= keep <= len(trace)):
        raise ValueError(
            f"traceback must give the number of segments to keep, from 0 to {len(trace)}, "
            f"not {keep!r}."
        )
    return operator.index(keep)
