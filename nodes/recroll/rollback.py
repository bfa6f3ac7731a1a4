"""The feedback node: replaces the trace after `rollback_to` with one segment."""

from collections.abc import Sequence

from ...llm_backends.protocol import check_token_ids
from ..state import Update
from ..writing import peek
from .attempt import view_attempt
from .room import trace_room
from .segments import trace_ids
from .stack import push_frame
from .state import Frame, RecRollState, Round, TraceSegment
from .strategies import RecRollRun, Strategies, feedback_name
from .summary import ask_for_summary, fit, summary_segment, write_summary
from .tracing import checked_rollback


async def feedback(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    task, number = state["task"], state["round"]
    keep = checked_rollback(state["rollback_to"], state)
    if strategies.feedback:
        result, spent = await run.call(strategies.feedback, view_attempt(state, keep)), 0
    else:
        result, spent = await _built_in(state, run, strategies)
    segment = summary_segment(run, task, result) if isinstance(result, str) else _bare(run, result)
    summary = result if isinstance(result, str) else segment["text"]
    trace = [*state["trace"][:keep], segment]

    is_last = number >= run.settings.max_rounds
    if not is_last and len(trace_ids(trace)) > trace_room(run, strategies, task, partial=keep > 0):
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


async def _built_in(
    state: RecRollState, run: RecRollRun, strategies: Strategies
) -> tuple[str | Sequence[int], int]:
    """The feedback, and how many tokens the model generated for it."""
    name, task, verdict = feedback_name(run.settings), state["task"], state["current"]["verdict"]
    if name == "second_token":
        return await _second_token(state, run), 1
    message = verdict["message"].strip() if verdict and name != "summary" else ""
    if name == "verifier":
        return fit(run, task, message), 0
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


def _removed_text(state: RecRollState) -> str:
    """Earlier summaries come without their template, which would otherwise nest."""
    summaries = {frame["position"]: frame["text"] + "\n" for frame in state["stack"]}
    texts = [summaries.get(index, segment["text"]) for index, segment in enumerate(state["trace"])]
    return "".join(texts[state["rollback_to"] :]).strip()


async def _second_token(state: RecRollState, run: RecRollRun) -> list[int]:
    """SDLG. If the removed token was itself the second most likely, this is the most likely."""
    keep, tokenizer = state["rollback_to"], run.tokenizer
    context = state["task"]["token_ids"] + trace_ids(state["trace"][:keep])
    first, second, *others = await peek(run, context, range(1, len(tokenizer.end_ids) + 4))
    unwanted = {*trace_ids(state["trace"][keep:])[:1], *tokenizer.end_ids}
    return [token.id for token in (second, first, *others) if token.id not in unwanted][:1]


def _bare(run: RecRollRun, ids: object) -> TraceSegment:
    if not isinstance(ids, list | tuple):
        raise ValueError(f"feedback must return text or token ids, not {ids!r}.")
    check_token_ids(ids, run.tokenizer, "The feedback")
    return TraceSegment(
        text=run.tokenizer.decode(ids), is_summary=True, token_ids=list(ids), probs=[]
    )
