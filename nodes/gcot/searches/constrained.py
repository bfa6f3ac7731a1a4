"""The search among labels and JSON values.

A grammar forces most tokens, so there are few valleys. Each value is searched by itself, and a path
forks at the likeliest alternatives that are left.
"""

from ...decoding.forks import forks_of
from ...decoding.transcript import Transcript
from ...formats import Start
from ...runtime.state import Evidence, Update
from ...sources.fields import forks_between_values, ground
from ..state import Stem
from ..stems import label, make_draft, start_of
from .base import FormatSearch


class ConstrainedSearch(FormatSearch):
    name = "constrained"

    def suits(self) -> bool:
        return self.form.must_be_whole

    def among(self, starts: list[Start]) -> list[Start]:
        return starts * self.settings.k if self.is_sampled and starts[0].is_constrained else starts

    async def branch(self, stem: Stem) -> Update:
        path, evidence = await self.ground(stem, await self.write(stem, **self.sampling(stem)))
        forks = await self.forks(stem, path, evidence)
        return {"forks": forks, "drafts": [make_draft(stem, path, evidence)]}

    async def refine_fork(self, stem: Stem, path: Transcript) -> tuple[Transcript, Evidence]:
        # A verifier is to see the fork's own value, which grounding could put back.
        return (path, {}) if self.strategies.verifier else await self.ground(stem, path)

    async def ground(self, stem: Stem, path: Transcript) -> tuple[Transcript, Evidence]:
        """Searches the path's values, unless it is a sample or must differ from earlier calls."""
        prefers = not self.is_sampled and "floors" not in self.run.steering
        return await ground(self.run, path, start_of(stem), label(stem), prefers=prefers)

    async def forks(self, stem: Stem, path: Transcript, evidence: Evidence) -> list[Stem]:
        if self.is_sampled or not start_of(stem).is_constrained:
            return []
        forks = forks_of(path)
        if "confidence" in evidence and not self.strategies.verifier:  # the values are settled
            forks = await self.run.call(forks_between_values, self.run, path, forks)
        return self.best_stems(stem, forks, lambda fork: fork.chance)
