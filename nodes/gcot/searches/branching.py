"""The paper's search: a path from each of several first tokens, forked at a confidence valley."""

import random
from collections.abc import Callable

from ....llm_backends import Token
from ...decoding.forks import forks_at, up_to_a_choice
from ...decoding.generate import derive_seed, new_transcript, write
from ...decoding.transcript import Transcript
from ...decoding.valleys import is_valley, valleys
from ...runtime.checks import checked_integer, checked_list
from ...runtime.events import ValleyEvent
from ...runtime.state import Update
from ..equations import fibonacci_ranks, kept_before_valley
from ..state import Stem, StemJob
from ..stems import fork_stem, label, make_draft, make_stem, path_of
from ..waves import first_wave, stops_early
from .base import Search


class Branching(Search):
    name = "branching"
    stays_greedy = True
    """Whether a path takes the likeliest token after its first, and so is its own rank-1 fork."""

    async def start(self, ranks: list[int]) -> Update:
        """Starts a path at each rank (Eq. 1), after any tokens that all paths share."""
        trunk = await self._trunk(ranks)
        forks = await forks_at(self.run, self.run.task["token_ids"], trunk, [len(trunk)], ranks)
        return self.in_waves([make_stem(self.run, [fork.rank], fork.tokens) for fork in forks])

    def in_waves(self, stems: list[Stem]) -> Update:
        is_early = self.form.follows_reasoning and stops_early(self.run)
        return first_wave(self.run, stems, is_early=is_early)

    async def _trunk(self, ranks: list[int]) -> list[Token]:
        """Returns the greedy tokens before `branch_step`, or those that open every thought."""
        run, settings = self.run, self.settings
        if settings.branch_step > 1:
            greedy = new_transcript(run, [], settings.branch_step - 1)
            await write(run, greedy, {"path": ranks[:1], "part": "trunk"})
            return greedy.tokens
        if settings.min_choice and ranks != [1] and (run.task["thinking"] or "thought" in run.task):
            return await up_to_a_choice(run, settings.min_choice)
        return []

    async def branch(self, job: StemJob) -> Update:
        stem = job["stem"].copy()
        if stem.pop("is_late", False):
            return await super().branch({**job, "stem": stem})
        # A fork replaces the token before its valley, which must come after the branching token.
        earliest = len(stem["token_ids"]) + 2 if self.stays_greedy else 3
        path, ranks = path_of(self.run, job["stem"]), fibonacci_ranks(self.settings.k_backtrack)
        pause = self.at_first_valley(path, earliest)
        await write(self.run, path, label(stem), pause=pause, ranks=ranks, **self.sampling(stem))
        return await self.fork(stem, path, earliest)

    @property
    def forks_early(self) -> bool:
        """Whether a path pauses at its valley, so that its forks join the batch at once."""
        settings = self.settings
        forks_once = (settings.backtracking, settings.backtrack_points) == ("valley", 1)
        is_plain = not (self.strategies.backtracking or settings.max_paths)
        return self.stays_greedy and forks_once and is_plain

    def at_first_valley(self, path: Transcript, earliest: int) -> Callable[[], bool]:
        """Returns a test that holds once `path` has a valley at which it should pause."""
        unchecked, forks_early = earliest, self.forks_early

        def is_certain() -> bool:
            nonlocal unchecked
            # The last token is no valley yet: the next may be lower still.
            while forks_early and unchecked < path.settled:
                around = [token.prob for token in path.tokens[unchecked - 3 : unchecked + 1]]
                if is_valley(around, 3, self.settings.delta):
                    return True
                unchecked += 1
            return False

        return is_certain

    async def fork(self, stem: Stem, path: Transcript, earliest: int) -> Update:
        """Forks a path before each of its valleys (Eq. 4), from position `earliest` on."""
        run, name = self.run, stem["ranks"]
        points = await self._valleys(stem, path.probs[: path.settled], earliest)
        for point in points:
            token, prob = path.pieces[point - 1], path.probs[point - 1]
            run.emit(ValleyEvent(type="valley", path=name, position=point, token=token, prob=prob))
        places = [kept_before_valley(point) for point in points]
        ranks = fibonacci_ranks(self.settings.k_backtrack)
        # A fork's ranks have 1 at each earlier valley, or 0 if the path was not greedy.
        forks = [
            fork_stem(run, stem, fork, [int(self.stays_greedy)] * places.index(fork.place))
            for fork in await forks_at(run, path.context, path.tokens, places, ranks)
            if not (self.stays_greedy and fork.rank == 1)
        ]
        if self.forks_early and points:
            # The rank-1 fork is this very path, so it goes on from where it paused.
            itself = {**make_stem(run, [*name, 1], path.received), "valley": points[0]}
            return {"forks": [itself, *forks]}
        if self.settings.max_paths:
            return {"deferred": forks, "drafts": [make_draft(stem, path)]}
        return {"forks": forks, "drafts": [make_draft(stem, path)]}

    async def _valleys(self, stem: Stem, probs: list[float], earliest: int) -> list[int]:
        """Returns the positions, from 1, that the `backtracking` setting or function picks."""
        settings, count = self.settings, self.settings.backtrack_points
        allowed = range(earliest, len(probs) + 1)
        if function := self.strategies.backtracking:
            given = checked_list(await self.run.call(function, probs), "backtracking")
            points = {checked_integer(t, 1, len(probs), "A backtracking position") for t in given}
            return sorted(points.intersection(allowed))[:count]
        match settings.backtracking:
            case "valley":
                return [t for t in valleys(probs, settings.delta) if t in allowed][:count]
            case "random":
                rng = random.Random(derive_seed(settings.seed, stem["ranks"], "fork"))
                return sorted(rng.sample(allowed, min(count, len(allowed))))
            case "late":
                last_third = [t for t in allowed if 3 * t > 2 * len(probs)]
                return sorted(sorted(last_third, key=lambda t: probs[t - 1])[:count])
        return []
