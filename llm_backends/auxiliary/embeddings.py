"""The default embedder, shared by all graphs in the process."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from langchain_core.embeddings import Embeddings

from ..common.cancellation import check_not_stopped
from ..common.lazy import WEIGHTS_LOCK, Lazy
from ..common.openmp import dismiss_idle_workers

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 256
_MAX_BATCH = 32
_MAX_KEPT = 2**15  # vectors, of which the default model's take 50 MB


class _MeanEmbeddings(Embeddings):
    """Mean-pools and normalises as sentence-transformers does, which is slow to import."""

    def __init__(self) -> None:
        with WEIGHTS_LOCK:
            from transformers import AutoModel, AutoTokenizer

            self._tokenizer: Any = AutoTokenizer.from_pretrained(DEFAULT_EMBEDDING_MODEL)
            # Truncation is a state of the tokenizer, which another thread may be using.
            self._whole_tokenizer: Any = deepcopy(self._tokenizer)
            self._model: Any = AutoModel.from_pretrained(DEFAULT_EMBEDDING_MODEL, dtype="float32")

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + _MAX_BATCH] for start in range(0, len(texts), _MAX_BATCH))
        return [vector for batch in batches for vector in self._embed(batch)]

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text])[0]

    def both_ends(self, text: str) -> str:
        """Cuts the middle out of a text that is too long, as a question may follow a document."""
        half = _MAX_TOKENS // 2 - 1
        if len(text) <= 2 * half:
            return text
        if len(text) > 2 * (reach := 16 * half):  # the tokenizer need not read a whole book
            text = f"{text[:reach]} {text[-reach:]}"
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        spans = self._whole_tokenizer(text, **options)["offset_mapping"]
        if len(spans) <= 2 * half:
            return text
        return f"{text[: spans[half - 1][1]]} {text[spans[-half][0] :]}"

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


def unit_vectors(texts: Sequence[str], embeddings: Embeddings | None) -> Any:
    """Returns an array with a row for each text: its embedding at length 1, or zeros."""
    import numpy as np

    model = default_embeddings() if embeddings is None else embeddings
    texts = [model.both_ends(t) for t in texts] if isinstance(model, _MeanEmbeddings) else texts
    rows = np.array(embed(list(texts), model), dtype=np.float32)
    if rows.ndim != 2 or len(rows) != len(texts) or not np.isfinite(rows).all():
        raise ValueError("embeddings must return a vector of finite numbers for each text.")
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths, lengths, 1)


# By the embedder's id and the text. An entry holds its embedder, so that the id is not reused.
_kept = OrderedDict[tuple[int, str], tuple[object, Any]]()
_keeping = Lazy(threading.Lock, per_process=True)


def kept_vectors(texts: Sequence[str], embeddings: Embeddings | None) -> Any:
    """Like `unit_vectors`, for texts that come again, such as examples. Each is embedded once."""
    import numpy as np

    owner = id(embeddings)
    with _keeping():  # the questions of a batch wait for the first, and do not repeat its work
        # Texts of one length need the least padding.
        new = sorted({t for t in texts if (owner, t) not in _kept}, key=lambda t: (len(t), t))
        for start in range(0, len(new), _MAX_BATCH):
            check_not_stopped()
            batch = new[start : start + _MAX_BATCH]
            for text, row in zip(batch, unit_vectors(batch, embeddings), strict=True):
                _kept[owner, text] = embeddings, row
        for text in texts:
            _kept.move_to_end((owner, text))
        rows = np.array([_kept[owner, text][1] for text in texts])
        while len(_kept) > _MAX_KEPT:
            _kept.popitem(last=False)
    return rows
