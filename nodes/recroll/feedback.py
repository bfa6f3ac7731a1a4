"""The feedback node: replaces the trace after `rollback_to` with a summary, or other feedback."""

from ...llm_backends.protocol import is_partial
from ..decoding.generate import peek
from ..runtime.events import RollbackEvent
from ..runtime.state import Update
from .attempt import view_attempt
from .policies import policy_of
from .state import RecRollState, trace_ids, trace_text
from .strategies import RecRollRun, feedback_name
from .summary import ask_for_summary, fit, removed_text, write_summary
from .trace import checked_rollback, roll_back


async def feedback(state: RecRollState, run: RecRollRun) -> Update:
    policy, number = policy_of(state, run), state["round"]
    # Checked again, since a person or a user's node may have set it.
    keep = checked_rollback(state["rollback_to"], state)
    is_given = state["summary"] is not None
    if is_given or not (update := await policy.feed_back(keep)):
        keep = min(keep, policy.most_to_keep())
        result, spent = (state["summary"], 0) if is_given else await _replacement(state, run, keep)
        update = roll_back(state, run, keep, result, spent)
    if "trace" in update:
        run.emit(
            RollbackEvent(
                type="rollback",
                round=number,
                rollback_to=update["rollback_to"],
                removed=trace_text(state["trace"])[update["history"][0]["kept_characters"] :],
                summary=update["summary"],
                depth=len(update["stack"]),
            )
        )
    return {"stop_reason": "max_rounds" if number >= run.settings.max_rounds else None, **update}


async def _replacement(state: RecRollState, run: RecRollRun, keep: int) -> tuple[object, int]:
    """Returns the text or token ids of the `feedback` function or setting, and the tokens spent."""
    name, verdict = feedback_name(run.settings), state["current"]["verdict"]
    message = verdict["message"].strip() if verdict and name != "summary" else ""
    if function := run.strategies.feedback:
        return await run.call(function, view_attempt(state, keep)), 0
    if name == "second_token":
        return await _second_token(state, run, keep), 1
    if name == "verifier":
        return fit(run, message), 0
    summary, spent = "", 0
    if chat_model := run.strategies.summariser:
        summary = await ask_for_summary(state, run, keep, chat_model, message)
    elif name != "carry_over":
        summary, spent = await write_summary(state, run, keep, message)
    summary = summary or fit(run, removed_text(state, keep), keep_end=True)
    # A small model's summary often ignores the message, so it also goes in as it is.
    if name == "informed_summary" and message not in summary:
        summary = f"{message}\n{summary}".strip()
    return fit(run, summary), spent


async def _second_token(state: RecRollState, run: RecRollRun, keep: int) -> list[int]:
    """Returns SDLG's replacement: the second likeliest token, or the first if that was taken.

    A token that is only part of a character is passed over, since a segment holds whole ones.
    """
    trace, tokenizer = state["trace"], run.tokenizer
    context = run.task["token_ids"] + trace_ids(trace[:keep])
    first, second, *others = await peek(run, context, range(1, len(tokenizer.end_ids) + 11))
    unwanted = {*trace_ids(trace[keep:])[:1], *tokenizer.end_ids}
    ids = [token.id for token in (second, first, *others)]
    return [id for id in ids if id not in unwanted and not is_partial(id, tokenizer)][:1]
