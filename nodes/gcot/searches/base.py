"""The interface between GCoT's nodes and its searches, and the searches that need little more."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from ...decoding.fork_search import best_forks
from ...decoding.forks import MIN_FORK_CHANCE, Fork
from ...decoding.generate import derive_seed
from ...decoding.transcript import Transcript
from ...formats import Start, format_of
from ...runtime.state import Evidence, Update
from ..review import first_wave
from ..state import Stem
from ..stems import fork_stems, label, make_draft, make_stem, start_of, stem_of
from ..strategies import GCoTRun, how_paths_start


class Search:
    """The paper's search. A subclass replaces a node's steps by returning that node's update.

    A stem is the tokens that a path starts with, a draft is a path decoded to its end, and a wave
    is the stems that are decoded together. Each node makes its own instance, so anything that must
    last goes in the state.
    """

    name: ClassVar[str] = "branching"
    stays_greedy: ClassVar[bool] = True
    """Whether a path takes the likeliest token after its first."""

    def __init__(self, run: GCoTRun) -> None:
        self.run, self.strategies = run, run.strategies
        self.settings, self.form = run.settings, format_of(run.task)
        self.paths_start = how_paths_start(run.settings, run.strategies)
        self.is_sampled = self.paths_start == "sampled"

    def suits(self) -> bool:
        """Tells whether a run should use this search."""
        return True

    async def start(self, ranks: list[int]) -> Update | None:
        """Returns the first `wave` of stems, and any `queued`. `ranks` are the settings' own."""
        return None

    async def branch(self, stem: Stem) -> Update | None:
        """Decodes a stem. Returns finished `drafts`, and the stems of any `forks`."""
        return None

    async def refine_fork(self, stem: Stem, path: Transcript) -> tuple[Transcript, Evidence]:
        """Returns the text that stands for a completed fork, and the evidence for it."""
        return path, {}

    async def write(self, stem: Stem, **options: Any) -> Transcript:
        """Has the model complete a stem. `options` go into the request."""
        return await self.form.write(self.run, start_of(stem), label(stem), **options)

    def sampling(self, stem: Stem) -> dict[str, Any]:
        """Returns the request options of a sampled path, and none for a greedy one."""
        if not self.is_sampled:
            return {}
        options = self.settings.model_dump(include={"top_k", "top_p"})
        options["temperature"] = self.settings.resolved("temperature")
        return {**options, "seed": derive_seed(self.settings.seed, stem["ranks"], "path")}


class SampledSearch(Search):
    """`k` sampled paths, as in self-consistency. They fork as the paper's paths do."""

    name = "sampling"
    stays_greedy = False

    def suits(self) -> bool:
        return self.is_sampled

    async def start(self, ranks: list[int]) -> Update:
        return first_wave(self.run, [make_stem(self.run, [number], []) for number in ranks])


class FormatSearch(Search):
    """A search whose paths start as the answer format says, and not at ranked first tokens."""

    async def start(self, ranks: list[int]) -> Update:
        starts = await self.form.starts(self.run, is_greedy=self.is_sampled or self.settings.k == 1)
        numbered = enumerate(self.among(starts), start=1)
        return {"wave": [stem_of(self.run, [number], start) for number, start in numbered]}

    def among(self, starts: list[Start]) -> list[Start]:
        """Chooses which of the format's starts become paths. One may be repeated."""
        return starts

    async def branch(self, stem: Stem) -> Update:
        return {"drafts": [make_draft(stem, await self.write(stem, **self.sampling(stem)))]}

    @property
    def room_for_forks(self) -> int:
        return min(self.settings.k, self.settings.max_paths or self.settings.k) - 1

    def best_stems(
        self, parent: Stem, forks: Iterable[Fork], chance: Callable[[Fork], float]
    ) -> list[Stem]:
        """Makes stems of the forks with the highest `chance`, up to `k` paths in all."""
        # A verifier may accept only an unlikely answer.
        floor = 0.0 if self.strategies.verifier else MIN_FORK_CHANCE
        return fork_stems(self.run, parent, best_forks(forks, self.room_for_forks, chance, floor))


class SinglePath(FormatSearch):
    """An open reply with no verifier: one path, since nothing could show that another is better."""

    name = "single"

    def suits(self) -> bool:
        return not (self.form.is_voted_on or self.strategies.verifier)
