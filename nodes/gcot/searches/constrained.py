"""The search among labels and JSON values.

A grammar forces most tokens, so there are few valleys. Each value is searched by itself, and a path
forks at the likeliest alternatives that are left.
"""

from ...decoding.forks import likeliest_forks
from ...decoding.transcript import Transcript
from ...formats import AnswerFormat, Start
from ...formats.untried import untried_of
from ...runtime.state import Evidence, Update
from ...sources.fields import forks_between_values, ground
from ..settings import GCoTSettings
from ..state import Stem, StemJob
from ..stems import fork_stem, label, make_draft, start_of
from ..vote.weights import ByProbability, Weighing
from .base import Search

# A fork less likely than this can hardly change the vote or its confidence.
WORTH_DECODING = 0.03


class Constrained(Search):
    name = "constrained"

    def suits(self) -> bool:
        return self.form.must_be_whole

    @staticmethod
    def weighing(settings: GCoTSettings, form: AnswerFormat) -> Weighing:
        return ByProbability(settings, form)

    def among(self, starts: list[Start]) -> list[Start]:
        is_sampled = self.paths_start == "sampled" and starts[0].is_constrained
        return starts * self.settings.k if is_sampled else starts

    async def branch(self, job: StemJob) -> Update:
        stem = job["stem"]
        path = await self.write(stem, **self.sampling(stem))
        return await self.with_forks(stem, *await self.grounded(stem, path))

    async def backtrack(self, job: StemJob) -> Update:
        stem, path = job["stem"], await self.write(job["stem"])
        if self.strategies.verifier:  # the search would only undo the fork
            return {"drafts": [make_draft(stem, path)]}
        return {"drafts": [make_draft(stem, *await self.grounded(stem, path))]}

    async def grounded(self, stem: Stem, path: Transcript) -> tuple[Transcript, Evidence]:
        """Searches the path's values, unless it is a sample or must differ from earlier calls."""
        prefers = self.paths_start != "sampled" and not untried_of(self.run.steering)
        return await ground(self.run, path, start_of(stem), label(stem), prefers=prefers)

    async def with_forks(self, stem: Stem, path: Transcript, evidence: Evidence) -> Update:
        """Returns the path and its likeliest forks, up to `k` paths in all."""
        k, forks = self.settings.k, []
        if start_of(stem).is_constrained and self.paths_start != "sampled":
            # A verifier may accept only an unlikely answer.
            floor = 0.0 if self.strategies.verifier else WORTH_DECODING
            room = min(k, self.settings.max_paths or k) - 1
            forks = likeliest_forks(path, floor)
            if "confidence" in evidence and not self.strategies.verifier:
                forks = await self.run.call(forks_between_values, self.run, path, forks)
            forks = forks[:room]
        places = sorted({fork.place for fork in forks})
        stems = [fork_stem(self.run, stem, fork, [1] * places.index(fork.place)) for fork in forks]
        return {"forks": stems, "drafts": [make_draft(stem, path, evidence)]}
