"""What RecRoll asks of a user's node. It makes one decision, and the rest is worked out."""

from dataclasses import replace
from typing import Any

from langgraph.types import Overwrite

from ..formats import Answer, Start, format_of
from ..runtime.own_node import Contract, Returned
from ..runtime.state import Update
from ..shared.own_nodes import INPUTS, check_answer, check_fork, concluded, prepared, scored_text
from .feedback import feedback
from .finish import finish
from .generate import add_round
from .policies import WholePolicy
from .prepare import prepare
from .rounds import Written, draw_answer
from .state import RecRollState, Round, trace_ids, trace_text
from .strategies import RecRollRun
from .trace import apply_edits
from .traceback import traceback

_OF_THE_TEXT = ("text", "answer", "finish_reason")


async def complete(own: Returned, run: RecRollRun) -> Update:
    state: Any = own.state
    update = dict(own.update)
    if own.name == "prepare":
        return await prepared(own, run, prepare)
    if not own.leads_to:
        before = {**state, "history": state["rounds"], "summary": None} if state["rounds"] else None
        return await concluded(own, run, finish, before)
    if "current" in update and "trace" not in update:
        update |= await _round(own, run)
    after: Any = {**state, **update}
    if "rollback_to" in update and "trace" not in update:
        _check_rollback(own, after)
    if own.name == "traceback" and "current" not in update:
        # Ours still has the round checked, but does not choose.
        strategies = replace(run.strategies, traceback=lambda _: after["rollback_to"])
        update = await traceback(after, replace(run, strategies=strategies)) | update
    elif own.name == "feedback" and "history" not in update:
        try:
            return {**update, **await feedback(after, run)}
        except ValueError as error:
            raise own.error("summary", str(error)) from error
    elif "stop_reason" in update and "finish" in own.leads_to and "history" not in update:
        update |= _stopping(after, was=None if own.name == "criteria" else state["stop_reason"])
    return update


async def _round(own: Returned, run: RecRollRun) -> Update:
    """Makes a round of the node's text: a new one for `generate`, or else the current one anew."""
    state: Any = own.state
    given, form = own.update["current"] or {}, format_of(run.task)
    old = {} if own.name == "generate" else state.get("current") or {}
    if given.get("answer"):
        await run.call(check_answer, own, "current", run, given["answer"])
    if old and given.get("text", old["text"]) == old["text"]:
        return {"current": {**old, **given}}
    if "text" not in given:
        raise own.error("current", "it lacks the round's text")
    if not old and "fork" in (plan := state["plan"] or {}):
        check_fork(own, "current", run.tokenizer.decode(plan["token_ids"]), [given])
    edits = {} if old else apply_edits(state, run)
    if old:
        trace, kept = state["trace"], len(old["kept_text"])
        count = next(n for n in range(len(trace) + 1) if len(trace_text(trace[:n])) >= kept)
        edits = {"trace": trace[:count], "round": state["round"] - 1}
    state = {**state, **edits}
    text = await scored_text(own, "current", run, trace_ids(state["trace"]), given["text"])
    text.finish_reason = given.get("finish_reason", "stop")
    # An answer that came with the old text does not hold for the new.
    is_answered = "answer" in given and given["answer"] != old.get("answer")
    answer = Answer(given["answer"]) if is_answered else await draw_answer(state, run, text)
    written = Written(text, answer, len(text.tokens) + answer.generated_tokens)
    if not form.follows_reasoning:
        start = Start(is_constrained=form.must_be_whole)
        written = await WholePolicy(state, run).weighed(text, answer, start, {})
    update = {**edits, **await add_round(state, run, written)}
    changed = {k: v for k, v in given.items() if k not in _OF_THE_TEXT and v != old.get(k)}
    lasting = {key: old[key] for key in ("move", "parent", "given") if key in old}
    update["current"] |= {**lasting, **changed}
    update["current"]["generated_tokens"] = max(written.tokens, old.get("generated_tokens", 0))
    return update


def _check_rollback(own: Returned, after: RecRollState) -> None:
    keep, size = after["rollback_to"], len(after["trace"])
    if not 0 <= keep <= size:
        raise own.error("rollback_to", f"it must be from 0 to {size} segments, not {keep}")


def _stopping(after: RecRollState, was: str | None) -> Update:
    """Keeps `history` in step with `stop_reason`: `finish` reads the last round from there."""
    history, current = after["history"], {**after["current"], "rollback_to": after["rollback_to"]}
    is_listed = len(history) == after["round"]
    if after["stop_reason"]:
        return {} if is_listed else {"history": [current]}
    if was and was not in ("max_rounds", "exhausted"):  # the criteria had ended the run
        return {"history": Overwrite(history[:-1]), "current": history[-1]}
    return {} if is_listed else {"current": current}


CONTRACT = Contract(
    states=(RecRollState,),
    must_write={
        "prepare": INPUTS,
        "generate": ("current",),
        "traceback": ("rollback_to",),
        "criteria": ("stop_reason",),
        "feedback": ("summary", "history"),
        "finish": ("answer",),
    },
    complete=complete,
    record=Round,
    nullable=("stop_reason", "current"),
)
