"""Between the backend's tokens and the builtins in state."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...llm_backends import Token
from ..answers.formats import Start
from ..decoding.transcript import Transcript
from ..decoding.writing import derive_seed, new_transcript, replayed, write
from ..runtime.events import Label
from .state import Draft, Stem, StemJob
from .strategies import GCoTRun


def make_stem(run: GCoTRun, ranks: list[int], valley: int | None, tokens: Sequence[Token]) -> Stem:
    ids = [token.id for token in tokens]
    return Stem(
        ranks=ranks,
        text=run.tokenizer.decode(ids),
        valley=valley,
        token_ids=ids,
        probs=[token.prob for token in tokens],
        gaps=[token.gap for token in tokens],
    )


def stem_of(run: GCoTRun, ranks: list[int], valley: int | None, start: Start) -> Stem:
    stem = make_stem(run, ranks, valley, start.tokens)
    return {**stem, "chance": start.chance, "is_constrained": start.is_constrained}


def start_of(stem: Stem) -> Start:
    tokens = list(map(Token, stem["token_ids"], stem["probs"], stem["gaps"]))
    return Start(tokens, stem.get("chance", 1.0), stem.get("is_constrained", False))


def make_draft(stem: Stem, path: Transcript) -> Draft:
    draft: Draft = {
        **stem,
        "text": path.text,
        "token_ids": path.token_ids,
        "probs": path.probs,
        "gaps": path.gaps,
        "finish_reason": path.finish_reason or "length",
        "tokens": path.pieces,
    }
    draft.pop("first_length", None)
    return draft


def first_length(stem: Stem) -> int:
    return stem.get("first_length", len(stem["token_ids"]))


def paused(stem: Stem, path: Transcript) -> Draft:
    """Stores an unfinished path as it will stand if it is dropped."""
    dropped: Draft = {**make_draft(stem, path), "finish_reason": "dropped"}
    return {**dropped, "first_length": first_length(stem)}


async def write_stem(
    run: GCoTRun,
    job: StemJob,
    path: Transcript,
    pause: Callable[[], bool] = lambda: False,
    **request_options: Any,
) -> None:
    """Extends the job's path until it ends, `pause()` holds, or a review is due."""
    stem, due = job["stem"], job.get("pause_at") or math.inf
    await write(
        run,
        path,
        label(stem),
        pause=lambda: pause() or len(path.tokens) >= due,
        streamed=path.settled if "first_length" in stem else 0,
        **request_options,
    )


def path_of(run: GCoTRun, job: StemJob) -> Transcript:
    path = new_transcript(run, job["task"], [], run.settings.max_new_tokens)
    return replayed(path, start_of(job["stem"]).tokens)


def label(stem: Stem) -> Label:
    return {"path": stem["ranks"], "part": "reasoning"}


def sampling_options(run: GCoTRun, stem: Stem) -> dict[str, Any]:
    settings = run.settings
    return {
        "temperature": settings.temperature,
        "top_k": settings.top_k,
        "top_p": settings.top_p,
        "seed": derive_seed(settings.seed, stem["ranks"], "path"),
    }
