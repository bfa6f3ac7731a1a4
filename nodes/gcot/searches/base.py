"""The interface between GCoT's nodes and its searches."""

from typing import Any, ClassVar

from ...answers.formats import AnswerFormat, Start, format_of
from ...decoding.transcript import Transcript
from ...decoding.writing import derive_seed
from ...runtime.state import Update
from ..settings import GCoTSettings
from ..state import GCoTState, Stem, StemJob
from ..stems import label, make_draft, start_of, stem_of
from ..strategies import GCoTRun, how_paths_start
from ..vote.weighing import ByAnswer, Weighing


class Search:
    """A search says how paths start, where they fork and what they weigh.

    Each node makes its own instance, so anything that must last goes in the state. By default a
    path starts as the answer format says, and does not fork.
    """

    name: ClassVar[str]

    def __init__(self, run: GCoTRun) -> None:
        self.run, self.strategies = run, run.strategies
        self.settings, self.form = run.settings, format_of(run.task)
        self.branching = how_paths_start(run.settings, run.strategies)

    def suits(self) -> bool:
        """Tells whether a run should use this search."""
        return True

    @staticmethod
    def weighing(settings: GCoTSettings, form: AnswerFormat) -> Weighing:
        """Returns the rules of the vote. They need no model, so a stored run can vote again."""
        return (ByAnswer if form.follows_reasoning else Weighing)(settings, form)

    async def start(self) -> Update:
        """Returns the first stems as `wave`, and any that can wait as `queued`."""
        is_greedy = self.branching == "sampled" or self.settings.k == 1
        starts = await self.form.starts(self.run, is_greedy=is_greedy)
        numbered = enumerate(self.among(starts), start=1)
        return {"wave": [stem_of(self.run, [number], start) for number, start in numbered]}

    def among(self, starts: list[Start]) -> list[Start]:
        """Returns a start for each path, given the ways in which the format may begin."""
        return starts

    async def branch(self, job: StemJob) -> Update:
        """Decodes a stem. Returns finished paths as `drafts`, and stems to complete as `forks`."""
        stem = job["stem"]
        path = await self.write(stem, **self.sampling(stem))
        return {"forks": [], "drafts": [make_draft(stem, path)]}

    async def backtrack(self, job: StemJob) -> Update:
        """Completes a fork greedily (Eq. 5), and returns it in `drafts`."""
        return {"drafts": [make_draft(job["stem"], await self.write(job["stem"]))]}

    async def review(self, state: GCoTState) -> Update:
        """May return the next `wave`. If it returns nothing, any queued stems come next."""
        return {}

    async def write(self, stem: Stem, **options: Any) -> Transcript:
        """Has the model complete a stem. `options` go into the request."""
        return await self.form.write(self.run, start_of(stem), label(stem), **options)

    def sampling(self, stem: Stem) -> dict[str, Any]:
        """Returns the request options of a sampled path, and none for a greedy one."""
        if self.branching != "sampled":
            return {}
        options = self.settings.model_dump(include={"temperature", "top_k", "top_p"})
        return {**options, "seed": derive_seed(self.settings.seed, stem["ranks"], "path")}
