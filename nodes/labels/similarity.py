"""The embedder's evidence: how like each label's name, description and examples a text is."""

from functools import cached_property

import numpy as np
from langchain_core.embeddings import Embeddings

from ...llm_backends.auxiliary.embeddings import kept_vectors, unit_vectors
from ..formats.labels import Scores
from ..runtime.settings import Settings
from ..text import english
from ..text.words import words_of_a_name

_UNRELATED = english.POEM_REQUEST, english.SUM_REQUEST, english.CODE_REQUEST


def in_words(label: str) -> str:
    return " ".join(words_of_a_name(label)) or label


def labelled_examples(settings: Settings) -> list[tuple[str, int]]:
    """Returns each distinct example whose answer is a label, as its text and the label's index."""
    exact = {label.strip(): index for index, label in enumerate(settings.labels)}
    places = {label.casefold(): index for label, index in exact.items()} | exact
    found = (
        (one.question, places.get(answer := one.answer.strip(), places.get(answer.casefold())))
        for one in settings.examples
    )
    return [(text, index) for text, index in dict.fromkeys(found) if index is not None]


class Similarity:
    """Scores the labels by cosine or, with examples, by ridge regression. Its methods may block."""

    def __init__(self, settings: Settings, embeddings: Embeddings | None) -> None:
        self._embeddings, self.examples = embeddings, labelled_examples(settings)
        self._meanings = [
            f"{in_words(label)}: {text}" if text else in_words(label)
            for label, text in settings.descriptions.items()
        ]

    def scores(self, text: str) -> Scores:
        return unit_vectors([text], self._embeddings)[0] @ self._fitted[0]

    def held_out(self) -> Scores:
        """Returns a row for each example: its scores if it had not been among the examples."""
        return self._fitted[1]

    @cached_property
    def _fitted(self) -> tuple[Scores, Scores]:
        count, embeddings = len(self._meanings), self._embeddings
        # Some embedders give any two texts a cosine above 0.7, so differences are relative to that.
        unrelated = kept_vectors(_UNRELATED, embeddings)
        cosines = (unrelated @ unrelated.T)[np.triu_indices(len(unrelated), 1)]
        spread = max(1 - float(cosines.mean()), 0.0) or 1.0
        texts = [*self._meanings, *(text for text, _ in self.examples)]
        vectors = kept_vectors(texts, embeddings).astype(float)
        if not self.examples:
            return vectors.T / spread, np.empty((0, count))
        indices = [*range(count), *(index for _, index in self.examples)]
        weights, held_out = ridge(vectors, np.array(indices), spread)
        return weights, held_out[count:]


def ridge(vectors: Scores, indices: np.ndarray, penalty: float) -> tuple[Scores, Scores]:
    """Regresses each row's label on its vector. Returns the weights, and leave-one-out scores.

    All labels weigh the same in the fit, or one with few examples would never be chosen.
    """
    counts = np.bincount(indices)
    targets = np.eye(len(counts))[indices] - 1 / len(counts)
    weighted = vectors * (counts.mean() / counts)[indices, None]
    solved = np.linalg.solve(vectors.T @ weighted + penalty * np.eye(vectors.shape[1]), weighted.T)
    weights, leverage = solved @ targets, np.einsum("ij,ji->i", vectors, solved)[:, None]
    return weights, (vectors @ weights - leverage * targets) / (1 - leverage)
