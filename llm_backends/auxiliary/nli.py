"""Ranks a text's words by how much its meaning depends on them, as SDLG does."""

import re
import threading
from functools import cache
from typing import Any

from ..common.lazy import WEIGHTS_LOCK, Lazy, naming_the_cause
from ..common.openmp import dismiss_idle_workers

DEFAULT_NLI_MODEL = "facebook/bart-large-mnli"

_MAX_PAIR_TOKENS = 1024


class WordRanker:
    """Ranks a text's words, as character spans. The model loads on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loaded = Lazy(self._load)
        self._lock = threading.Lock()  # the hook and the tokenizer serve one call at a time

    def __call__(self, text: str) -> list[tuple[int, int]]:
        """Ranks the words of `text`. Those past half of the NLI model's window come last."""
        words = [match.span() for match in re.finditer(r"\w+", text)]
        if not words:
            return []
        with self._lock:
            tokens = self._token_scores(text)
        dismiss_idle_workers()

        def importance(word: tuple[int, int]) -> float:
            scores = (score for (start, end), score in tokens if start < word[1] and end > word[0])
            return max(scores, default=0.0)

        return sorted(words, key=importance, reverse=True)

    def _token_scores(self, text: str) -> list[tuple[list[int], float]]:
        """Scores each token by its embedding times the gradient toward "contradiction"."""
        import torch

        model, tokenizer, contradiction = self._loaded()
        longest = min(tokenizer.model_max_length, _MAX_PAIR_TOKENS)
        pair = tokenizer(
            text,
            text,
            truncation=True,
            max_length=longest,
            split_special_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        offsets = pair.pop("offset_mapping")[0].tolist()
        embedded: list[torch.Tensor] = []

        def capture(module: object, args: object, output: torch.Tensor) -> None:
            embedded.append(output.requires_grad_())

        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        hook = encoder.get_input_embeddings().register_forward_hook(capture)
        with hook, torch.enable_grad():
            loss = -model(**pair.to(model.device)).logits[0].log_softmax(-1)[contradiction]
            [gradient] = torch.autograd.grad(loss, embedded[0])
        scores = (embedded[0].detach() * gradient)[0].norm(dim=-1).tolist()
        rows = zip(pair.sequence_ids(), offsets, scores, strict=True)
        return [(span, score) for copy, span, score in rows if copy == 0]

    def _load(self) -> tuple[Any, Any, int]:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from ..local.hardware import pick_device

        with WEIGHTS_LOCK, naming_the_cause(f"the NLI model {self._name!r}"):
            model: Any = AutoModelForSequenceClassification.from_pretrained(
                self._name, dtype=torch.float32, trust_remote_code=False
            )
            tokenizer = AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
            labels = {label.lower(): index for index, label in model.config.id2label.items()}
            if "contradiction" not in labels:
                raise ValueError("it has no label named contradiction.")
        return model.requires_grad_(False).to(pick_device(None)), tokenizer, labels["contradiction"]


shared_word_ranker = cache(WordRanker)
