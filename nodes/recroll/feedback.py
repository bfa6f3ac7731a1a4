"""The feedback node: replaces the trace after `rollback_to` with one segment."""

from collections.abc import Sequence

from ...llm_backends.protocol import is_partial
from ..answers.formats import format_of
from ..decoding.writing import peek
from ..runtime.events import RollbackEvent
from ..runtime.state import PreparedTask, Update
from .adaptive.findings import findings
from .adaptive.moves import complete, with_template
from .attempt import view_attempt
from .state import Move, RecRollState, with_calls
from .strategies import RecRollRun, Strategies, feedback_name, is_adaptive
from .trace.rollback import checked_rollback, cut_back, most_that_fits, most_to_keep, roll_back
from .trace.segments import trace_ids, trace_text
from .trace.summary import ask_for_summary, fit, write_summary


async def feedback(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    # Checked again, since a person or a user's node may have set it.
    keep = checked_rollback(state["rollback_to"], state)
    adapts = state["summary"] is None and is_adaptive(run, strategies, state["task"])
    if adapts and state["round"] >= run.settings.max_rounds:  # no round is left to read a move
        return {"stop_reason": "max_rounds", "history": [state["current"]]}
    keep = min(keep, (most_that_fits if adapts else most_to_keep)(state, run, strategies))
    state = state.copy()
    state["rollback_to"] = keep
    plan = await complete(state, run) if adapts else None
    if plan:
        run = with_template(run, plan["move"])
        result, spent = await _for_move(state, run, plan["move"])
    elif state["summary"] is not None:
        result, spent = state["summary"], 0
    elif strategies.feedback:
        result, spent = await run.call(strategies.feedback, view_attempt(state, keep)), 0
    else:
        result, spent = await _built_in(state, run, strategies)
    current = with_calls(state["current"], run.calls)
    current["generated_tokens"] += spent
    if plan and not result:
        update = cut_back(state, current)
    else:
        update = roll_back(state, run, strategies, current, result)
    summary, number = update["history"][-1]["summary"], state["round"]
    run.emit(
        RollbackEvent(
            type="rollback",
            round=number,
            rollback_to=keep,
            removed=trace_text(state["trace"][keep:]),
            summary=summary,
            depth=len(update["stack"]),
        )
    )
    reason = "max_rounds" if number >= run.settings.max_rounds else None
    return {"rollback_to": keep, "summary": summary, "stop_reason": reason, "plan": plan, **update}


async def _for_move(state: RecRollState, run: RecRollRun, move: Move) -> tuple[str, int]:
    """Returns what an adaptive move carries over, which is never a finished attempt."""
    task = state["task"]
    if move == "inform":
        found = findings([*state["history"], state["current"]])
        return fit(run, task, " ".join([*found[:-1], fit(run, task, found[-1])]), keep_end=True), 0
    if move != "summarise":
        return "", 0
    summary, spent = await write_summary(state, run, "", of_progress=True)
    return fit(run, task, summary or _removed_text(state), keep_end=not summary), spent


async def _built_in(
    state: RecRollState, run: RecRollRun, strategies: Strategies
) -> tuple[str | Sequence[int], int]:
    """Returns the feedback, and how many tokens the model generated for it."""
    name, task, verdict = feedback_name(run.settings), state["task"], state["current"]["verdict"]
    if name == "second_token":
        return await _second_token(state, run), 1
    message = verdict["message"].strip() if verdict and name != "summary" else ""
    if name == "verifier":
        return fit(run, task, message), 0
    if format_of(task).name != "short" and not (run.settings.feedback or strategies.summariser):
        return _refusal(run, task, state["current"]["answer"], message), 0
    summary, spent = "", 0
    if strategies.summariser:
        summary = await ask_for_summary(state, run, strategies.summariser, message)
    elif name != "carry_over":
        summary, spent = await write_summary(state, run, message)
    if not summary:
        summary = fit(run, task, _removed_text(state), keep_end=True)
    # A small model's summary often ignores the message, so it also goes in as it is.
    if name == "informed_summary" and message not in summary:
        summary = f"{message}\n{summary}".strip()
    return fit(run, task, summary), spent


def _refusal(run: RecRollRun, task: PreparedTask, answer: str, message: str) -> str:
    """Says which answer failed its check and why, or only why if both do not fit."""
    both = f"{answer} is wrong. {message}".strip() if answer and message else message
    return both if fit(run, task, both) == both else fit(run, task, message)


def _removed_text(state: RecRollState) -> str:
    """Returns the text to be removed, with earlier summaries out of their template."""
    summaries = {frame["position"]: frame["text"] + "\n" for frame in state["stack"]}
    texts = [summaries.get(index, segment["text"]) for index, segment in enumerate(state["trace"])]
    return "".join(texts[state["rollback_to"] :]).strip()


async def _second_token(state: RecRollState, run: RecRollRun) -> list[int]:
    """Returns SDLG's replacement: the second likeliest token, or the first if that was it.

    A token that is only part of a character is passed over, since a segment holds whole ones.
    """
    keep, tokenizer = state["rollback_to"], run.tokenizer
    context = state["task"]["token_ids"] + trace_ids(state["trace"][:keep])
    first, second, *others = await peek(run, context, range(1, len(tokenizer.end_ids) + 11))
    unwanted = {*trace_ids(state["trace"][keep:])[:1], *tokenizer.end_ids}
    ids = [token.id for token in (second, first, *others) if token.id not in unwanted]
    return [token for token in ids if not is_partial(token, tokenizer)][:1]
