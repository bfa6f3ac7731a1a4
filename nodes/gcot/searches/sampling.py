"""`k` sampled paths, as in self-consistency. They fork as the paper's paths do."""

from ...runtime.state import Update
from ..stems import make_stem
from .branching import Branching


class Sampling(Branching):
    name = "sampling"
    stays_greedy = False

    def suits(self) -> bool:
        return self.paths_start == "sampled"

    async def start(self, ranks: list[int]) -> Update:
        return self.in_waves([make_stem(self.run, [number], []) for number in ranks])
