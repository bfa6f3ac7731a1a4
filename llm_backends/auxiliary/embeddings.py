"""The default embedder, shared by all graphs in the process."""

from typing import Any

from langchain_core.embeddings import Embeddings

from ..common.lazy import WEIGHTS_LOCK, Lazy
from ..common.openmp import dismiss_idle_workers

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_MAX_BATCH = 32


class _MeanEmbeddings(Embeddings):
    """Mean-pools and normalises as sentence-transformers does, which is slow to import."""

    def __init__(self) -> None:
        with WEIGHTS_LOCK:
            from transformers import AutoModel, AutoTokenizer

            self._tokenizer: Any = AutoTokenizer.from_pretrained(DEFAULT_EMBEDDING_MODEL)
            self._model: Any = AutoModel.from_pretrained(DEFAULT_EMBEDDING_MODEL, dtype="float32")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + _MAX_BATCH] for start in range(0, len(texts), _MAX_BATCH))
        return [vector for batch in batches for vector in self._embed(batch)]

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]

    def _embed(self, texts: list[str]) -> list[list[float]]:
        import torch

        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            vectors = self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
            return torch.nn.functional.normalize(vectors.sum(1)).tolist()


default_embeddings = Lazy[Embeddings](_MeanEmbeddings)


def embed(texts: list[str], embeddings: Embeddings | None) -> list[list[float]]:
    """Embeds the texts with the user's model, or else with the default one."""
    vectors = (default_embeddings() if embeddings is None else embeddings).embed_documents(texts)
    dismiss_idle_workers()
    return vectors
