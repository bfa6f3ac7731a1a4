"""`k` sampled paths, as in self-consistency. They fork as the paper's paths do."""

from ...runtime.state import Update
from ..stems import make_stem
from .branching import Branching


class Sampling(Branching):
    name = "sampling"
    is_greedy = False

    def suits(self) -> bool:
        return self.branching == "sampled"

    async def start(self) -> Update:
        return self.in_waves([make_stem(self.run, [number], []) for number in await self.ranks()])
