"""Takes a path's answer, after its reply if the budget has cut a thinking model off."""

from dataclasses import replace

from ..answers.answer import Answer, Extractor, Reasoning
from ..answers.formats import format_of
from ..decoding.thinking import let_reply
from ..runtime.state import PreparedTask
from .prepare import room_needed
from .state import Draft
from .stems import label, make_draft, start_of
from .strategies import GCoTRun


async def answer_of(
    run: GCoTRun, task: PreparedTask, draft: Draft, extractor: Extractor | None
) -> tuple[Draft, Answer]:
    """Returns the path with any reply that it has gained, and its answer."""
    is_cut_off, half_thought = draft["finish_reason"] == "length", 0
    if is_cut_off and task["thinking"]:
        reserved = room_needed(run, task) - run.settings.max_new_tokens
        if replied := await let_reply(
            run, task, [], start_of(draft).tokens, label(draft), reserved
        ):
            path, half_thought = replied
            draft, is_cut_off = make_draft(draft, path), path.finish_reason == "length"
    reasoning = Reasoning(draft["text"][half_thought:], draft["token_ids"], is_cut_off)
    answer = await format_of(task).extract(run, task, reasoning, label(draft), extractor)
    if not half_thought:
        return draft, answer
    if answer.span and not answer.written:
        answer = replace(
            answer, span=(half_thought + answer.span[0], half_thought + answer.span[1])
        )
    return {**draft, "finish_reason": "length"}, answer
