"""Completes what a user's node returns, in the ways that both methods share."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import add_messages

from ..decoding.transcript import Transcript, spelt
from ..formats import answer_room, format_of
from ..formats.schema.faults import as_json
from ..prompt.encode import text_inputs
from ..runtime.own_node import Returned
from ..runtime.run import Run
from ..runtime.state import TEXT_INPUTS, Output, Update
from ..voting.candidate import winner_of

Body = Callable[[Any, Any], Awaitable[Update]]

INPUTS = (*TEXT_INPUTS, "messages", "passages", "task")


async def prepared(own: Returned, run: Run[Any], prepare: Body) -> Update:
    """Prepares the input that the node has left, unless it has made the `task` itself."""
    if "task" in own.update:
        return own.update
    kept = {key: value for key, value in own.state.items() if key not in TEXT_INPUTS}
    messages = add_messages(kept.get("messages", []), own.update.get("messages", []))
    update = await prepare({**kept, **own.update, "messages": messages}, run)
    # A conversation gets its reply, even if the node has made a prompt of it.
    update["task"]["from_messages"] |= not text_inputs(own.state)
    return {**own.update, **update}


async def scored_text(
    own: Returned, key: str, run: Run[Any], after: Sequence[int], text: str
) -> Transcript:
    """Returns a node's text with the tokens and probabilities that the model gives it."""
    context = [*run.task["token_ids"], *after]
    ids = await run.call(spelt, run.tokenizer, text) if text else []
    if len(ids) > (room := run.tokenizer.context_window - len(context) - answer_room(run)):
        raise own.error(key, f"its text has {len(ids)} tokens, and there is room for {room}")
    return Transcript.finished(run.tokenizer, context, await run.score(context, ids) if ids else [])


def check_answer(own: Returned, key: str, run: Run[Any], answer: str) -> None:
    """Refuses an answer that breaks the promise of `labels` or `response_schema`. It may block."""
    form = format_of(run.task)
    if not form.must_be_whole or form.calls_tools:
        return
    if not form.read(run, answer, False):
        wanted = "one of the labels" if run.settings.labels else "JSON"
        raise own.error(key, f"the answer {answer!r:.80} is not {wanted}")
    if fault := form.misfit(run, answer):
        raise own.error(key, f"the answer does not fit the schema: {fault.message}")


def check_fork(own: Returned, key: str, begun: str, written: Sequence[Any]) -> None:
    """Refuses what a node has written for a fork by hand, unless that goes on from `begun`."""
    if not (written and written[0].get("text", begun).lstrip().startswith(begun.lstrip())):
        raise own.error(key, f"a fork's text must go on from {begun[-80:]!r}")


async def concluded(
    own: Returned, run: Run[Any], last: Body, before_vote: Mapping[str, Any] | None
) -> Update:
    """Writes the whole output around the answer of a node at the end, by the method's `last` node.

    `before_vote` is the state that `last` was given, if it has already run.
    """
    state, update = own.state, own.update
    if "decoded_by" in update:  # the node has called ours, and may have changed its answer
        if update["answer"] in ("", winner_of(update).record["answer"]):
            return update
        update = {"answer": update["answer"]}
    chosen = {key: value for key, value in update.items() if key in Output.__annotations__}
    if before_vote:
        chosen = {key: value for key, value in chosen.items() if value != state.get(key)}
    if "parsed" in chosen and "answer" not in chosen and format_of(run.task).name == "json":
        chosen["answer"] = as_json(chosen.pop("parsed"))
    if not (chosen.keys() - {"messages"} if before_vote else "answer" in chosen):
        return update
    if "answer" in chosen:
        await run.call(check_answer, own, "answer", run, chosen["answer"])
    elif state["answer"]:
        kept = Output.__annotations__.keys() & state.keys() - {"messages"}
        chosen = {key: state[key] for key in kept} | chosen
    run = replace(run.quiet if before_vote else run, chosen={**update, **chosen})
    output = await last(before_vote or state, run)
    if not before_vote:
        return {**output, **update}
    output = {key: value for key, value in output.items() if key not in ("usage", "saved")}
    draft = state.get("messages", [None])[-1:] if "messages" in output else []
    if draft and isinstance(draft[0], AIMessage):
        output["messages"] = [RemoveMessage(draft[0].id or ""), *output["messages"]]
    return {**output, **update}
