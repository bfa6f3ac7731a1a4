"""Between the backend's tokens and the builtins in state."""

from collections.abc import Sequence

from ...llm_backends import Token
from ..state import Task
from ..transcript import Transcript
from ..writing import new_transcript
from .state import Draft, Stem
from .strategies import GCoTRun


def make_stem(ranks: list[int], valley: int | None, tokens: Sequence[Token]) -> Stem:
    return Stem(
        ranks=ranks,
        valley=valley,
        token_ids=[token.id for token in tokens],
        probs=[token.prob for token in tokens],
        gaps=[token.gap for token in tokens],
    )


def make_draft(stem: Stem, path: Transcript) -> Draft:
    return Draft(
        text=path.text,
        finish_reason=path.finish_reason or "length",
        **make_stem(stem["ranks"], stem["valley"], path.tokens),
        tokens=path.pieces,
    )


def replay(run: GCoTRun, task: Task, stem: Stem) -> Transcript:
    path = new_transcript(run, task, [], run.settings.max_new_tokens)
    for token in map(Token, stem["token_ids"], stem["probs"], stem["gaps"]):
        if not path.finish_reason:
            path.add(token)
    return path


def label(stem: Stem) -> dict[str, object]:
    return {"path": stem["ranks"], "part": "reasoning"}
