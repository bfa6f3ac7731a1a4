"""Embeds texts as sentence-transformers does, which takes seconds longer to import."""

from typing import Any

import torch
from langchain_core.embeddings import Embeddings
from transformers import AutoModel, AutoTokenizer

_BATCH = 32


class MeanEmbeddings(Embeddings):
    """Gives each text the mean of an encoder's vectors for its first tokens, at length 1."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self._model: Any = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        self._max_tokens = max_tokens

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return [vector for batch in batches for vector in self._embed(batch)]

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]

    @torch.inference_mode()
    def _embed(self, texts: list[str]) -> list[list[float]]:
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=self._max_tokens, return_tensors="pt"
        )
        vectors = self._model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]
        return torch.nn.functional.normalize(vectors.sum(1)).tolist()
