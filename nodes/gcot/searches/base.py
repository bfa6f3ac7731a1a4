"""The interface between GCoT's nodes and its searches."""

from typing import Any, ClassVar

from ...decoding.generate import derive_seed
from ...decoding.transcript import Transcript
from ...formats import AnswerFormat, Start, format_of
from ...runtime.state import Update
from ..settings import GCoTSettings
from ..state import Stem, StemJob
from ..stems import label, make_draft, start_of, stem_of
from ..strategies import GCoTRun, how_paths_start
from ..vote.weights import ByAnswer, Weighing


class Search:
    """A search says how paths start, where they fork and what they weigh.

    A stem is the tokens that a path starts with, a draft is a path decoded to its end, and a wave
    is the stems that are decoded together. Each node makes its own instance, so anything that must
    last goes in the state. By default a path starts as the answer format says.
    """

    name: ClassVar[str]

    def __init__(self, run: GCoTRun) -> None:
        self.run, self.strategies = run, run.strategies
        self.settings, self.form = run.settings, format_of(run.task)
        self.paths_start = how_paths_start(run.settings, run.strategies)

    def suits(self) -> bool:
        """Tells whether a run should use this search."""
        return True

    @staticmethod
    def weighing(settings: GCoTSettings, form: AnswerFormat) -> Weighing:
        """Returns the rules of the vote. They need no model, so a stored run can vote again."""
        return (ByAnswer if form.follows_reasoning else Weighing)(settings, form)

    async def start(self, ranks: list[int]) -> Update:
        """Returns the first `wave` of stems, and any `queued`. `ranks` are the settings' own."""
        is_greedy = self.paths_start == "sampled" or self.settings.k == 1
        starts = await self.form.starts(self.run, is_greedy=is_greedy)
        numbered = enumerate(self.among(starts), start=1)
        return {"wave": [stem_of(self.run, [number], start) for number, start in numbered]}

    def among(self, starts: list[Start]) -> list[Start]:
        """Chooses which of the format's starts become paths. One may be repeated."""
        return starts

    async def branch(self, job: StemJob) -> Update:
        """Decodes a stem. Returns finished `drafts`, and any `forks` made by `fork_stem`."""
        stem = job["stem"]
        path = await self.write(stem, **self.sampling(stem))
        return {"drafts": [make_draft(stem, path)]}

    async def backtrack(self, job: StemJob) -> Update:
        """Completes a fork greedily (Eq. 5), and returns it in `drafts`."""
        return {"drafts": [make_draft(job["stem"], await self.write(job["stem"]))]}

    async def write(self, stem: Stem, **options: Any) -> Transcript:
        """Has the model complete a stem. `options` go into the request."""
        return await self.form.write(self.run, start_of(stem), label(stem), **options)

    def sampling(self, stem: Stem) -> dict[str, Any]:
        """Returns the request options of a sampled path, and none for a greedy one."""
        if self.paths_start != "sampled":
            return {}
        options = self.settings.model_dump(include={"top_k", "top_p"})
        options["temperature"] = self.settings.resolved("temperature")
        return {**options, "seed": derive_seed(self.settings.seed, stem["ranks"], "path")}
