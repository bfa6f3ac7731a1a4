"""Groups answers that say the same thing. Equation numbers are those of the GCoT paper."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

from langchain_core.embeddings import Embeddings
from typing_extensions import TypedDict

from ...llm_backends.auxiliary.embeddings import embed
from ..text.equivalence import (
    MAX_COMPARED,
    Reading,
    add_the_same,
    are_in_conflict,
    are_same,
    lookup_keys,
    may_be_paraphrases,
    read_answer,
    text_key,
)
from ..text.words import asking_part, without_question_words
from .tally import Groups, group_by


class Cluster(TypedDict):
    """Answers that say the same: one of them, their summed confidence, and their indices."""

    answer: str
    confidence: float
    paths: list[int]


class Answers:
    """Holds the answers that are not blank, by index. They are embedded only if that is needed."""

    def __init__(
        self, answers: Sequence[str], embeddings: Embeddings | None, question: str = ""
    ) -> None:
        self.texts = {index: text.strip() for index, text in enumerate(answers) if text.strip()}
        self._embeddings, self._question = embeddings, question

    @cached_property
    def _vectors(self) -> Any:
        """A row for each index: its embedding at length 1, or zeros if the answer is blank."""
        import numpy as np

        distinct = list(dict.fromkeys(self.texts.values()))
        embedded = dict(zip(distinct, embed(distinct, self._embeddings), strict=True))
        rows = np.zeros((max(self.texts) + 1, len(embedded[distinct[0]])))
        for index, text in self.texts.items():
            rows[index] = np.divide(embedded[text], math.hypot(*embedded[text]) or 1.0)
        return rows

    @cached_property
    def _additions(self) -> "Answers":
        """The answers without the question's words, which would make any two look alike."""
        texts = (self.texts.get(index, "") for index in range(max(self.texts) + 1))
        rest = Answers([without_question_words(t, self._question) for t in texts], self._embeddings)
        return self if rest.texts == self.texts else rest

    def group_equal(self) -> Groups:
        return group_by({index: text_key(text) for index, text in self.texts.items()})

    def group_greedily(self, tau: float, *, match_facts: bool) -> Groups:
        """Eq. 9 and 10: an answer joins the first cluster whose first answer is within `tau`."""
        distinct = [copies[0] for copies in group_by(self.texts)]
        leaders = (self._by_facts if match_facts else self._by_closeness)(distinct, tau)
        leader_of = {self.texts[new]: leader for new, leader in zip(distinct, leaders, strict=True)}
        return group_by({index: leader_of[text] for index, text in self.texts.items()})

    def group_with_sklearn(self, algorithm: str, count: int, seed: int) -> Groups:
        if count <= 1:
            return group_by(dict.fromkeys(self.texts))
        # Equal answers have equal vectors, and no algorithm can separate those.
        points = group_by({index: tuple(self._vectors[index]) for index in self.texts})
        if count >= len(points):
            return points
        labels = _fit(algorithm, self._vectors[list(self.texts)], count, seed)
        return group_by(dict(zip(self.texts, labels, strict=True)))

    def nearest_centroid(self, group: list[int]) -> int:
        if len({self.texts[member] for member in group}) == 1:
            return group[0]
        rows = self._vectors[group]
        # Rounded, so that the earlier of two equally near answers wins.
        return group[(rows @ rows.mean(axis=0)).round(9).argmax()]

    def _by_closeness(self, distinct: list[int], tau: float) -> Iterator[int]:
        """Yields, for each answer, the index of the first answer of the cluster that it joins."""
        leaders: list[int] = []
        for new in distinct:
            leader = next(self._close_to(new, leaders, tau), new)
            leaders += [new] if leader == new else []
            yield leader

    def _by_facts(self, distinct: list[int], tau: float) -> Iterator[int]:
        """Like `_by_closeness`, but equal facts always share a cluster, and conflicting never."""
        asked = read_answer(asking_part(self._question)).stems if distinct[1:] else frozenset[str]()
        members = defaultdict[int, list[Reading]](list)
        leaders_with = defaultdict[Hashable, set[int]](set)
        in_prose: list[int] = []

        def cluster_for(new: int, reading: Reading, candidates: list[int]) -> int:
            def is_allowed(leader: int) -> bool:
                # Against every member: "18" agrees with both "18 kg" and "18 g".
                return not any(are_in_conflict(member, reading) for member in members[leader])

            for leader in candidates:
                known = members[leader]
                is_same = any(are_same(member, reading) for member in known) or (
                    asked and all(add_the_same(member, reading, asked) for member in known)
                )
                if is_same and is_allowed(leader):
                    return leader
            candidates = candidates if reading.quantities else in_prose
            if any(map(is_allowed, candidates)):  # else nothing needs embedding
                for leader in filter(is_allowed, self._close_to(new, candidates, tau)):
                    is_alike = all(may_be_paraphrases(m, reading, asked) for m in members[leader])
                    if is_alike and leader in self._additions._close_to(new, [leader], tau):
                        return leader
            return new

        for new in distinct:
            reading = read_answer(self.texts[new])
            keys = lookup_keys(reading, asked)
            leader = cluster_for(
                new, reading, sorted(set().union(*(leaders_with[key] for key in keys)))
            )
            if len(members[leader]) < MAX_COMPARED:
                members[leader].append(reading)
            for key in keys:
                if len(leaders_with[key]) < MAX_COMPARED:
                    leaders_with[key].add(leader)
            in_prose += [new] if leader == new and not reading.quantities else []
            yield leader

    def _close_to(self, new: int, others: list[int], tau: float) -> Iterator[int]:
        """Yields those of `others` whose cosine with `new` (Eq. 8) is at least `tau`."""
        if others:  # else nothing needs embedding
            is_close = self._vectors[others] @ self._vectors[new] >= tau - 1e-9
            yield from (others[place] for place in is_close.nonzero()[0])


def cluster_answers(
    answers: Sequence[str],
    confidences: Sequence[float],
    *,
    embeddings: Embeddings | None = None,
    tau: float = 0.8,
    match_facts: bool = True,
) -> list[Cluster]:
    """Clusters answers greedily, as GCoT does; with `match_facts=False`, exactly as published.

    Clusters come in the order of their first answers, each with that answer, its summed
    confidence (Eq. 11) and its answers' indices. Blank answers join none.
    """
    if len(answers) != len(confidences):
        raise ValueError(f"There are {len(answers)} answers but {len(confidences)} confidences.")
    if not all(0 <= confidence < math.inf for confidence in confidences):
        raise ValueError("Confidences must be finite and not negative.")
    if not 0 <= tau <= 1:
        raise ValueError(f"tau must be from 0 to 1, not {tau!r}.")
    known = Answers(answers, embeddings)
    return [
        Cluster(
            answer=known.texts[group[0]],
            confidence=sum(float(confidences[member]) for member in group),
            paths=group,
        )
        for group in known.group_greedily(tau, match_facts=match_facts)
    ]


def cosine(a: Sequence[float], b: Sequence[float]) -> float:
    """Computes the cosine similarity of two vectors."""
    norms = math.hypot(*a) * math.hypot(*b)
    return math.fsum(x * y for x, y in zip(a, b, strict=True)) / norms if norms else 0.0


def _fit(algorithm: str, data: Any, count: int, seed: int) -> list[int]:
    import numpy as np
    from sklearn import cluster

    seed %= 2**32
    if algorithm == "kmeans":
        model = cluster.KMeans(count, init="k-means++", random_state=seed)
    elif algorithm == "agglomerative":
        model = cluster.AgglomerativeClustering(count, linkage="ward")
    else:
        model = cluster.SpectralClustering(count, affinity="precomputed", random_state=seed)
        data = np.exp(2 * (data @ data.T - 1))  # the Gaussian kernel of unit vectors
    return model.fit_predict(data).tolist()
