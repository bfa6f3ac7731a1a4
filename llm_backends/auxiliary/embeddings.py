"""The default embedder, shared by all graphs in the process."""

from langchain_core.embeddings import Embeddings

from ..common.lazy import WEIGHTS_LOCK, Lazy
from ..common.openmp import dismiss_idle_workers

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def _load() -> Embeddings:
    with WEIGHTS_LOCK:
        from .sentence_model import MeanEmbeddings

        return MeanEmbeddings(DEFAULT_EMBEDDING_MODEL, max_tokens=256)


default_embeddings = Lazy(_load)


def embed(texts: list[str], embeddings: Embeddings | None) -> list[list[float]]:
    """Embeds the texts with the user's model, or else with the default one."""
    vectors = (default_embeddings() if embeddings is None else embeddings).embed_documents(texts)
    dismiss_idle_workers()
    return vectors
