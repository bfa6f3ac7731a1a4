"""Greedy semantic clustering of the paths' answers."""

import math
from collections.abc import Sequence

from langchain_core.embeddings import Embeddings

from ...llm_backends.embeddings import default_embeddings
from .state import Cluster


def cluster_answers(
    answers: Sequence[str],
    confidences: Sequence[float],
    *,
    embeddings: Embeddings | None = None,
    tau: float = 0.8,
) -> list[Cluster]:
    """Eq. 9 to 11: each answer joins the first cluster whose first answer is within `tau`.

    Clusters come in the order of their first answers, each with its summed confidence and its
    answers' indices. Blank answers join none.
    """
    if len(answers) != len(confidences):
        raise ValueError(f"There are {len(answers)} answers but {len(confidences)} confidences.")
    if not all(0 <= confidence < math.inf for confidence in confidences):
        raise ValueError("Confidences must be finite and not negative.")
    if not 0 <= tau <= 1:
        raise ValueError(f"tau must be from 0 to 1, not {tau!r}.")
    texts = {index: answer.strip() for index, answer in enumerate(answers) if answer.strip()}
    vectors = _embed(list(dict.fromkeys(texts.values())), embeddings)

    def alike(a: str, b: str) -> bool:
        return a == b or cosine(vectors[a], vectors[b]) >= tau

    clusters: list[Cluster] = []
    for index, text in texts.items():
        home = next((cluster for cluster in clusters if alike(cluster["answer"], text)), None)
        if home is None:
            home = Cluster(answer=text, confidence=0.0, paths=[])
            clusters.append(home)
        home["paths"].append(index)
        home["confidence"] += float(confidences[index])
    return clusters


def cosine(a: Sequence[float], b: Sequence[float]) -> float:
    """Eq. 8."""
    norms = math.hypot(*a) * math.hypot(*b)
    return math.fsum(x * y for x, y in zip(a, b, strict=True)) / norms if norms else 0.0


def _embed(texts: list[str], embeddings: Embeddings | None) -> dict[str, list[float]]:
    if len(texts) < 2:
        return {}
    embedder = default_embeddings() if embeddings is None else embeddings
    return dict(zip(texts, embedder.embed_documents(texts), strict=True))
