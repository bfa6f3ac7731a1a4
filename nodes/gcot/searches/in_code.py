"""The search for code. The greedy reply forks inside its code, not in the words before it."""

from collections.abc import Sequence

from ...decoding.forks import WIDE_RANKS
from ...formats import AnswerFormat, Start
from ...formats.answer_forks import Choices, opening_of
from ...runtime.state import Update
from ..settings import GCoTSettings
from ..state import Path, StemJob
from ..stems import fork_stem, make_draft, stem_of
from ..vote.weights import Weighing
from .base import Search
from .constrained import WORTH_DECODING

# Whoever has changed one of these asks for the paper's search.
_OF_THE_PAPER = {"branching", "ranks", "branch_step", "min_choice", "backtracking", "wave_size"}


class InCode(Search):
    name = "in_code"

    def suits(self) -> bool:
        settings, own = self.settings, self.strategies
        usual = GCoTSettings().model_dump(include=_OF_THE_PAPER)
        is_usual = settings.model_dump(include=_OF_THE_PAPER) == usual
        return bool(self.form.opening) and is_usual and not (own.branching or own.backtracking)

    @staticmethod
    def weighing(settings: GCoTSettings, form: AnswerFormat) -> Weighing:
        return _ByOdds(settings, form)

    async def branch(self, job: StemJob) -> Update:
        """Writes the greedy reply, and forks it at its least sure choices, up to `k` paths."""
        run, stem = self.run, job["stem"]
        path = await self.write(stem, ranks=WIDE_RANKS)
        room = min(self.settings.k, self.settings.max_paths or self.settings.k) - 1
        choices, drafts = await run.call(Choices, run, path), [make_draft(stem, path)]
        if not choices.region:  # a refusal, so the model is led into a block
            stems = [stem_of(run, [2], Start(opening_of(run), is_constrained=True))]
            return {"forks": stems[:room], "drafts": drafts}
        # A verifier may accept only an unlikely answer.
        floor = 0.0 if self.strategies.verifier else WORTH_DECODING
        forks = [f for f in await run.call(choices.open_ones) if f.token.prob > floor][:room]
        places, held = sorted({fork.place for fork in forks}), stem.copy()
        held["is_constrained"] = True
        stems = [fork_stem(run, held, fork, [1] * places.index(fork.place)) for fork in forks]
        return {"forks": stems, "drafts": drafts}


class _ByOdds(Weighing):
    def weights(self, question: str, paths: Sequence[Path]) -> list[float]:
        """Weighs a fork by its token's odds against the greedy one, so it wins only with others."""

        def weight(path: Path) -> float:
            if path["parent"] is None or path["valley"] is None:
                return path["confidence"]
            parent, place = paths[path["parent"]], path["valley"] - 2
            own, greedy = (
                [*one["probs"], 1.0][min(place, len(one["probs"]))] for one in (path, parent)
            )
            return min(path["confidence"], parent["confidence"] or 1.0) * min(1.0, own / greedy)

        return [weight(path) for path in paths]
