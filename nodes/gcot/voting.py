"""The fan-in node: scores the paths, clusters their answers and picks one."""

from functools import partial

from langchain_core.embeddings import Embeddings
from langgraph.types import Overwrite

from ..conversation import conclude
from ..run import Run
from ..state import Update
from .clustering import cluster_answers
from .maths import path_confidence
from .settings import GCoTSettings
from .state import AnsweredDraft, GCoTState, Path


async def cluster(
    state: GCoTState, run: Run[GCoTSettings], *, embeddings: Embeddings | None
) -> Update:
    paths = _scored(state["answered"])
    clusters = await run.call(
        partial(cluster_answers, embeddings=embeddings, tau=run.settings.tau),
        [path["answer"] for path in paths],
        [path["confidence"] for path in paths],
    )
    for index, members in enumerate(clusters):
        for member in members["paths"]:
            paths[member]["cluster"] = index

    best, answer, confidence = 0, paths[0]["text"].strip(), 0.0
    if clusters:
        winner = max(clusters, key=lambda cluster: cluster["confidence"])  # the first on a tie
        total = sum(cluster["confidence"] for cluster in clusters)
        best, answer = winner["paths"][0], winner["answer"]
        confidence = winner["confidence"] / total if total else 0.0
    shared = conclude(
        state["task"],
        run.settings,
        reasoning=paths[best]["text"],
        answer=answer,
        generated_tokens=sum(len(p["token_ids"]) + len(p["answer_token_ids"]) for p in paths),
    )
    return {
        **shared,
        "confidence": confidence,
        "best_path": best,
        "clusters": clusters,
        "paths": paths,
        "answered": Overwrite([]),
    }


def _scored(drafts: list[AnsweredDraft]) -> list[Path]:
    """In the order of their ranks, which puts a backtrack's forks in their parent's place."""
    longest = max(len(draft["token_ids"]) for draft in drafts)

    def confidence(draft: AnsweredDraft) -> float:
        gaps = draft["answer_gaps"] if draft["answer"] else []
        return path_confidence(len(draft["token_ids"]), longest, gaps)

    return [
        Path(confidence=confidence(draft), cluster=None, **draft)
        for draft in sorted(drafts, key=lambda draft: draft["ranks"])
    ]
