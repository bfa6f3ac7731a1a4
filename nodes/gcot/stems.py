"""Converts between the backend's tokens and the paths in state, which hold builtins only."""

from collections.abc import Sequence
from typing import cast

from ...llm_backends import Token
from ..decoding.forks import Fork
from ..decoding.transcript import Transcript
from ..formats import Answer, Start
from ..runtime.events import Label
from ..runtime.state import Evidence
from .state import AnsweredDraft, Draft, Stem
from .strategies import GCoTRun

_OF_A_START = ("chance", "is_constrained")


def make_stem(run: GCoTRun, ranks: list[int], tokens: Sequence[Token]) -> Stem:
    ids = [token.id for token in tokens]
    return Stem(
        ranks=ranks,
        text=run.tokenizer.decode(ids),
        valley=None,
        token_ids=ids,
        probs=[token.prob for token in tokens],
        gaps=[token.gap for token in tokens],
    )


def stem_of(run: GCoTRun, ranks: list[int], start: Start) -> Stem:
    stem = make_stem(run, ranks, start.tokens)
    return {**stem, "chance": start.chance, "is_constrained": start.is_constrained}


def fork_stems(run: GCoTRun, parent: Stem, forks: Sequence[Fork], passed: int = 1) -> list[Stem]:
    """Makes a stem of each fork.

    To be unique, its ranks have `passed` for each earlier fork point: the rank that `parent` took.
    """
    places = sorted({fork.place for fork in forks})
    inherited = {key: value for key, value in parent.items() if key in _OF_A_START}
    stems = []
    for fork in forks:
        ranks = [*parent["ranks"], *[passed] * places.index(fork.place), fork.rank]
        stem = {**make_stem(run, ranks, fork.tokens), **inherited, "valley": fork.place + 2}
        stems.append(cast(Stem, stem))
    return stems


def start_of(stem: Stem) -> Start:
    tokens = list(map(Token, stem["token_ids"], stem["probs"], stem["gaps"]))
    return Start(tokens, stem.get("chance", 1.0), stem.get("is_constrained", False))


def label(stem: Stem) -> Label:
    return {"path": stem["ranks"], "part": "reasoning"}


def make_draft(stem: Stem, path: Transcript, evidence: Evidence | None = None) -> Draft:
    draft: Draft = {
        **stem,
        "text": path.text,
        "token_ids": path.token_ids,
        "probs": path.probs,
        "gaps": path.gaps,
        "finish_reason": path.finish_reason or "length",
        "tokens": path.pieces,
    }
    if evidence:
        draft["evidence"] = evidence
    if path.sure_at is not None:
        draft["is_sure"] = True
    return {**draft, "discarded_tokens": path.discarded} if path.discarded else draft


def with_answer(draft: Draft, answer: Answer) -> AnsweredDraft:
    """Adds the answer to a path, with the tokens that spell it, by which it is scored."""
    if written := answer.written:
        columns = (written.pieces, written.token_ids, written.probs, written.gaps)
    else:
        columns = (draft["tokens"], draft["token_ids"], draft["probs"], draft["gaps"])
    inside = answer.tokens_in(columns[0])
    spent_beside = answer.generated_tokens + draft.get("discarded_tokens", 0)
    own = len(draft["token_ids"]) - draft.get("reused_tokens", 0)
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
        generated_tokens=max(0, own) + spent_beside,
    )
