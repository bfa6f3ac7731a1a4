"""The search for code. The greedy reply forks inside its code, not in the words before it."""

from ...decoding.forks import WIDE_RANKS
from ...formats import Start
from ...formats.answer_forks import Choices, opening_of
from ...runtime.settings import non_default
from ...runtime.state import Update
from ..state import Stem
from ..stems import make_draft, stem_of
from .base import FormatSearch

# Whoever has changed one of these asks for the paper's search.
_OF_THE_PAPER = {"branching", "ranks", "branch_step", "min_choice"}


class CodeSearch(FormatSearch):
    name = "in_code"

    def suits(self) -> bool:
        has_own = self.strategies.branching or self.strategies.backtracking
        has_own = has_own or self.settings.backtracking in ("random", "late")
        is_usual = not has_own and _OF_THE_PAPER.isdisjoint(non_default(self.settings))
        return bool(self.form.opening) and is_usual

    async def branch(self, stem: Stem) -> Update:
        """Writes the greedy reply, and forks it at its least sure choices."""
        run, path = self.run, await self.write(stem, ranks=WIDE_RANKS)
        choices = await run.call(Choices, run, path)
        if choices.region:
            forks, fenced = await run.call(choices.meaningful), stem.copy()
            fenced["is_constrained"] = True
            stems = self.best_stems(fenced, forks, lambda fork: fork.token.prob)
        else:  # a refusal, so the model is led into a block
            stems = [stem_of(run, [2], Start(opening_of(run), is_constrained=True))]
        return {"forks": stems[: self.room_for_forks], "drafts": [make_draft(stem, path)]}
