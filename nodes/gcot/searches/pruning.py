"""The paper's search under `early_stop`: paths pause at fixed lengths, and some are dropped.

The rules read only tokens. So timing cannot change the result, and a stored run can vote again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.types import Overwrite

from ...answers.answer import Answer
from ...answers.votes import grouped
from ...decoding.transcript import Transcript
from ...decoding.valleys import geometric_mean
from ...decoding.writing import write
from ...runtime.state import Update
from ..equations import fibonacci_ranks
from ..state import AnsweredDraft, Draft, GCoTState, Stem, StemJob
from ..stems import label, make_draft, path_of, with_answer
from .branching import Branching

_REVIEWS, _SHORTEST_STRIDE = 8, 8
# Under the default prior, a path this much less likely than another has an eighth of its weight.
_LEAST_LIKELINESS = 0.6
_LEAST_LEAD = 2


class Pruning(Branching):
    name = "pruning"

    def suits(self) -> bool:
        return self.settings.early_stop and self.form.follows_reasoning

    @property
    def _stride(self) -> int:
        """How many tokens a path writes between two reviews."""
        return max(_SHORTEST_STRIDE, self.settings.max_new_tokens // _REVIEWS)

    async def start(self, ranks: list[int]) -> Update:
        first, *others = (await super().start(ranks))["wave"]
        pause_at = len(first["token_ids"]) - 1 + self._stride
        return {"wave": [first, *others], "pause_at": pause_at if others else None}

    async def branch(self, job: StemJob) -> Update:
        stem, path = job["stem"], path_of(self.run, job["stem"])
        earliest = _first_length(stem) + 2
        at_valley = self.at_first_valley(path, earliest)
        await self._write(job, path, at_valley, ranks=fibonacci_ranks(self.settings.k_backtrack))
        if path.finish_reason or at_valley():
            return await self.fork(_unmarked(stem), path, earliest)
        return {"paused": [_paused(stem, path)]}

    async def backtrack(self, job: StemJob) -> Update:
        stem, path = job["stem"], path_of(self.run, job["stem"])
        await self._write(job, path, lambda: False)
        if path.finish_reason:
            return {"drafts": [make_draft(_unmarked(stem), path)]}
        return {"drafts": [_paused(stem, path)], "paused": [_paused(stem, path)]}

    async def review(self, state: GCoTState) -> Update:
        """Sends on the likeliest paused paths, and ends the others without an answer."""
        if not (paused := state["paused"]):
            return {}
        kept = await self.run.call(self._worth_finishing, paused, state["answered"])
        dropped = (_unmarked(path) for path in paused if path not in kept)
        return {
            "wave": kept,
            "answered": [with_answer(path, Answer("")) for path in dropped],
            "paused": Overwrite([]),
            "pause_at": (state["pause_at"] or 0) + self._stride,
        }

    async def _write(
        self, job: StemJob, path: Transcript, pause: Callable[[], bool], **options: Any
    ) -> None:
        """Extends the job's path until it ends, `pause()` holds, or a review is due."""
        stem, due = job["stem"], job.get("pause_at") or math.inf
        options["streamed"] = path.settled if "first_length" in stem else 0
        await write(
            self.run, path, label(stem), pause=lambda: pause() or len(path.tokens) >= due, **options
        )

    def _worth_finishing(
        self, paused: Sequence[Draft], answered: Sequence[AnsweredDraft]
    ) -> list[Draft]:
        if self._lead(answered) >= max(_LEAST_LEAD, len(paused) / 2):
            return []
        ranked = sorted(paused, key=lambda path: (-_likeliness(path), path["ranks"]))
        least = _LEAST_LIKELINESS * _likeliness(ranked[0])
        return [path for path in ranked[: self.settings.keep_paths] if _likeliness(path) >= least]

    def _lead(self, answered: Sequence[AnsweredDraft]) -> int:
        """Counts by how many branches the commonest answer leads. Forks count as their branch."""
        paths = sorted(answered, key=lambda path: path["ranks"])
        passed = {i: p["answer"] for i, p in enumerate(paths) if p["verifier_score"] in (None, 1)}
        groups = grouped(passed, self.form.same)
        counts = [len({paths[index]["ranks"][0] for index in group}) for group in groups]
        first, second, *_ = sorted([0, 0, *counts], reverse=True)
        return first - second


def _likeliness(path: Draft) -> float:
    """Returns the geometric mean probability of a path's tokens after the forced first one."""
    return geometric_mean(path["probs"][1:])


def _first_length(stem: Stem) -> int:
    return stem.get("first_length", len(stem["token_ids"]))


def _paused(stem: Stem, path: Transcript) -> Draft:
    """Stores an unfinished path, marked as dropped until a review sends it on."""
    draft = make_draft(stem, path)
    return {**draft, "finish_reason": "dropped", "first_length": _first_length(stem)}


def _unmarked(stem: Stem) -> Any:
    return {key: value for key, value in stem.items() if key != "first_length"}
