"""The default policy for code that the user's `execute` runs.

Each round is the likeliest untried fork of any earlier one, whether that raised or not.
"""

from collections.abc import Collection, Sequence

from ...formats import AnswerFormat
from ...shared.frontier import Frontier
from ...text import Span
from ..settings import RecRollSettings
from ..state import Round
from .base import MAX_BREADTH
from .repair import RepairPolicy, ReplySearch
from .repair_ranking import Lead


class ExecutingPolicy(RepairPolicy):
    name = "executing"

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return "execute" in given and RepairPolicy.suits(settings, form, {*given, "verifier"})

    def may_fork(self, played: Round) -> bool:
        return "reply" in played

    def search(self, named: Span | None) -> ReplySearch:
        return ReplySearch(self, named) if named else _ResultSearch(self, None)

    def is_settled(self, rounds: Sequence[Round]) -> bool:
        """Tells whether some code has run, and no untried fork is likely enough to overtake it."""
        scores = [played["verdict"] and played["verdict"]["score"] for played in rounds]
        pairs = zip(rounds, scores, strict=True)
        has_run = any("execution" in played and score in (None, 1) for played, score in pairs)
        return has_run and not _ResultSearch(self, None).frontier().worth_trying(rounds, scores)


class _ResultSearch(ReplySearch):
    def frontier(self) -> Frontier:
        passed_over = {key for past in self.played for key in past.reply["passed_over"]}
        frontier = Frontier(self.run, passed_over)
        for past in self.played:
            verdict = past.round["verdict"]
            fault = past.message if verdict and verdict["score"] < 1 else None
            frontier.add(past.choices, past.reply["given"], past.round["answer"], fault)
        return frontier

    def forks(self) -> list[Lead]:
        verdict = self.latest.round["verdict"]
        move = "repair" if verdict and verdict["score"] < 1 else "fork"
        forks = self.frontier().untried()[:MAX_BREADTH]
        return [Lead(move, fork.tokens, fork.chance) for fork in forks]

    def leads(self) -> list[Lead]:
        """Lists the forks, and then restarts and samples if no code has run."""
        has_run = any(p.round.get("execution", {}).get("outcome") is not None for p in self.played)
        return self.forks() if has_run else super().leads()
