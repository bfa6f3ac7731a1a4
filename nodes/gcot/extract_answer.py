"""The extract_answer node: finds one path's answer, and has it checked."""

from ..answers.answer import Answer
from ..answers.formats import format_of
from ..answers.self_check import probability_right
from ..answers.verdict import read_verdict
from ..runtime.state import Update
from .replying import answer_of
from .state import AnsweredDraft, Draft, DraftJob
from .strategies import GCoTRun, Strategies


async def extract_answer(job: DraftJob, run: GCoTRun, *, strategies: Strategies) -> Update:
    task = job["task"]
    draft, answer = await answer_of(run, task, job["draft"], strategies.extractor)
    answered = _answered(draft, answer)
    if answer.text and run.settings.self_check and format_of(task).name == "short":
        answered["self_check"] = await probability_right(run, task, draft["token_ids"], answer.text)
    if answer.text and strategies.verifier:
        verdict = await run.call(strategies.verifier, task["question"], answered)
        answered["verifier_score"] = read_verdict(verdict).score
    return {"answered": [answered]}


def _answered(draft: Draft, answer: Answer) -> AnsweredDraft:
    """Adds the answer to a path, with the tokens that spell it, by which it is scored."""
    if written := answer.written:
        columns = (written.pieces, written.token_ids, written.probs, written.gaps)
    else:
        columns = (draft["tokens"], draft["token_ids"], draft["probs"], draft["gaps"])
    inside = answer.tokens_in(columns[0])
    return AnsweredDraft(
        answer=answer.text,
        **draft,
        answer_source="template" if written else "path",
        answer_finish_reason=(written and written.finish_reason) or "stop",
        answer_tokens=columns[0][inside],
        answer_token_ids=columns[1][inside],
        answer_probs=columns[2][inside],
        answer_gaps=columns[3][inside],
        self_check=None,
        verifier_score=None,
        generated_tokens=len(draft["token_ids"]) + answer.generated_tokens,
    )
