"""The extract_answer node: finds one path's answer, and has it checked."""

from dataclasses import replace

from ..decoding.thinking import let_reply
from ..formats import Answer, Reasoning, format_of
from ..runtime.state import Update
from ..runtime.verdict import read_verdict
from ..sources.evidence import evidence_of
from ..voting.self_check import probability_right
from .prepare import room_needed
from .state import Draft, DraftJob
from .stems import label, make_draft, start_of, with_answer
from .strategies import GCoTRun


async def extract_answer(job: DraftJob, run: GCoTRun, given: Answer | None = None) -> Update:
    draft, answer = (job["draft"], given) if given else await _answer_of(run, job["draft"])
    answered = with_answer(draft, answer)
    if answer.text and "evidence" not in draft:
        written = draft["tokens"], draft["probs"], start_of(draft)
        if evidence := await run.call(evidence_of, run, *written):
            answered["evidence"] = evidence
    if answer.text and run.settings.self_check and format_of(run.task).follows_reasoning:
        answered["self_check"] = await probability_right(run, draft["token_ids"], answer.text)
    if answer.text and run.strategies.verifier:
        verdict = await run.call(run.strategies.verifier, run.task["question"], answered)
        answered["verifier_score"] = read_verdict(verdict).score
    return {"answered": [answered]}


async def _answer_of(run: GCoTRun, draft: Draft) -> tuple[Draft, Answer]:
    """Returns the path and its answer. If a thought was cut off, the model first replies."""
    is_cut_off, reply_start = draft["finish_reason"] == "length", 0
    if is_cut_off and run.task["thinking"]:
        reserved = room_needed(run) - run.settings.token_limit
        if replied := await let_reply(run, [], start_of(draft).tokens, label(draft), reserved):
            path, reply_start = replied
            draft, is_cut_off = make_draft(draft, path), path.finish_reason == "length"
    reasoning = Reasoning(draft["text"][reply_start:], draft["token_ids"], is_cut_off, label(draft))
    answer = await format_of(run.task).extract(run, reasoning)
    if not reply_start:
        return draft, answer
    if (span := answer.span) and not answer.written:
        answer = replace(answer, span=(reply_start + span[0], reply_start + span[1]))
    return {**draft, "finish_reason": "length"}, answer
