"""`k` sampled paths, as in self-consistency. They fork as the paper's paths do."""

from collections.abc import Collection

from ...answers.formats import AnswerFormat
from ...runtime.state import Update
from ..settings import GCoTSettings
from ..stems import make_stem
from ..strategies import how_paths_start
from .branching import Branching


class Sampling(Branching):
    name = "sampling"
    is_greedy = False

    @staticmethod
    def suits(settings: GCoTSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return how_paths_start(settings, given) == "sampled"

    async def start(self) -> Update:
        return self.in_waves([make_stem(self.run, [number], []) for number in await self.ranks()])
