"""The interface between RecRoll's nodes and its policies."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from ...formats import AnswerFormat, format_of
from ...runtime.state import Update
from ...voting.selector.model import Selector
from ...voting.selector.vote import Vote
from ..settings import RecRollSettings
from ..state import RecRollState, Round
from ..strategies import RecRollRun, temperature_of
from ..trace.rollback import most_to_keep
from ..vote.choosing import Asked, choose_round
from ..writing import Written, write_reasoning


class Policy(ABC):
    """A policy says where to roll back to, what to put there, when to stop and which round wins.

    Each node makes its own instance, so anything that must last goes in the state.
    """

    name: ClassVar[str]
    unchecked_criteria: ClassVar[tuple[str, ...]] = ()
    """The criteria that end a run which has no verifier and names none."""
    final_answer: ClassVar[str] = "last"
    """What an unset `final_answer` means."""

    def __init__(self, state: RecRollState, run: RecRollRun) -> None:
        self.state, self.run, self.strategies = state, run, run.strategies
        self.settings, self.form = run.settings, format_of(run.task)

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        """Tells whether a run should use this policy. `given` names the user's own stages."""
        return True

    async def write(self) -> Written:
        """Writes the next round, after the trace, and extracts its answer."""
        temperature = temperature_of(self.settings)
        return await write_reasoning(self.state, self.run, [], temperature)

    @abstractmethod
    async def trace_back(self) -> Update:
        """Returns an update with `rollback_to`, the number of segments to keep, and any `plan`."""

    @abstractmethod
    async def feed_back(self, keep: int) -> Update:
        """Returns the update from `roll_back`, or from `cut_back` if nothing replaces the text.

        `keep` is `rollback_to`, which the user may have edited. Lower it to `most_to_keep` before
        `roll_back`, and to `most_that_fits` before `cut_back`.
        """

    def most_to_keep(self) -> int:
        """Returns the most segments that a summary may follow."""
        return most_to_keep(self.state, self.run)

    @classmethod
    def vote(
        cls, task: Asked, rounds: Sequence[Round], rule: str | None, selector: Selector | None
    ) -> Vote:
        """Picks the winning round by a `final_answer` rule. A stored run can call it too."""
        return choose_round(task, rounds, rule or cls.final_answer, selector)

    def reasoning(self, winner: Round) -> str:
        return winner["kept_text"] + winner["text"]

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        """Returns what stands for the answer if the winner has none."""
        return self.form.fallback(winner["text"])
