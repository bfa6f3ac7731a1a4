"""From a step's logits to tokens. Only a few numbers per job leave the device."""

import math
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ..protocol import Token
from .job import Job


class Selector:
    """Keeps one random generator per job, so that no draw depends on the rest of the batch."""

    def __init__(self) -> None:
        self._generators = weakref.WeakKeyDictionary[Job, torch.Generator]()

    def select(self, jobs: Sequence[Job], logits: Tensor) -> list[tuple[Job, Token | Exception]]:
        """`logits` is [jobs, vocabulary]."""
        if not jobs:
            return []
        dtype, logits = logits.dtype, logits.float()
        ranks = sorted({1, 2}.union(*(job.request.ranks for job in jobs)))
        # Column 0 is the chosen token, and the others are the tokens at `ranks`.
        ids = logits.topk(ranks[-1]).indices[:, [0, *(rank - 1 for rank in ranks)]]
        for row, job in enumerate(jobs):
            if job.request.temperature:
                ids[row, 0] = self._sample(job, logits[row])
        probs = logits.softmax(-1).gather(1, ids)
        column_of = {rank: column for column, rank in enumerate(ranks, start=1)}

        def outcome(job: Job, ids: list[int], probs: list[float]) -> Token | Exception:
            if math.isnan(probs[0]):
                return ValueError(f"The model's logits are not finite in {dtype}.")
            gap = probs[1] - probs[2]
            columns = (column_of[rank] for rank in job.request.ranks)
            return Token(
                ids[0], probs[0], gap, tuple(Token(ids[c], probs[c], gap) for c in columns)
            )

        rows = zip(jobs, ids.tolist(), probs.tolist(), strict=True)
        return [(job, outcome(job, *row)) for job, *row in rows]

    def _sample(self, job: Job, logits: Tensor) -> Tensor:
        """Gumbel-max: rounding noise changes it only on a near tie, unlike a cumulative sum."""
        if job not in self._generators:
            self._generators[job] = torch.Generator(logits.device).manual_seed(job.request.seed)
        waits = torch.empty_like(logits).exponential_(generator=self._generators[job])
        noisy = logits - job.request.temperature * waits.log()
        if job.request.top_k is None and job.request.top_p == 1:
            return noisy.argmax()
        top = logits.topk(min(job.request.top_k or len(logits), len(logits)))
        tempered = ((top.values - top.values[0]) / job.request.temperature).softmax(-1)
        is_outside = tempered.cumsum(-1) - tempered >= job.request.top_p
        return top.indices[noisy[top.indices].masked_fill(is_outside, -torch.inf).argmax()]
