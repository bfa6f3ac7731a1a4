"""The interface between RecRoll's nodes and its policies, and what the policies share."""

from collections.abc import Collection, Sequence
from typing import ClassVar

from ...formats import AnswerFormat, format_of
from ...runtime.state import Update
from ...text import english
from ...text.words import words_in
from ..rounds import Written, write_reasoning
from ..settings import RecRollSettings
from ..state import RecRollState, Round
from ..strategies import RecRollRun, temperature_of
from ..support import attempts, is_settled
from ..trace import most_to_keep

MAX_RETRIES = 3
"""The most tries of one kind in a row: forks of a text, samples, or guesses at one name."""
MAX_BREADTH = 8
"""The most places, forks or earlier rounds that the search for one repair looks at."""
REPEAT_TOKENS = 24
"""A text that has this many tokens of an earlier one, in a row, is taken to repeat it."""


class Policy:
    """The paper's policy. A subclass replaces a node's steps by returning that node's update.

    Each node makes its own instance, so anything that must last goes in the state.
    """

    name: ClassVar[str] = "summarising"
    unchecked_criteria: ClassVar[tuple[str, ...]] = ()
    """The criteria that end a run which has no verifier and names none."""

    def __init__(self, state: RecRollState, run: RecRollRun) -> None:
        self.state, self.run, self.strategies = state, run, run.strategies
        self.settings, self.form = run.settings, format_of(run.task)

    @property
    def rounds(self) -> list[Round]:
        """The rounds so far, once `generate` has written the current one."""
        return [*self.state["history"], self.state["current"]]

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        """Tells whether a run should use this policy. `given` names the user's own stages."""
        return True

    async def write(self) -> Written:
        """Writes the next round, after the trace, and extracts its answer."""
        temperature = temperature_of(self.settings)
        return await write_reasoning(self.state, self.run, [], temperature)

    async def trace_back(self) -> Update | None:
        """Returns `rollback_to`, the number of segments to keep, and any `plan`."""
        return None

    async def feed_back(self, keep: int) -> Update | None:
        """Returns the update from `roll_back`, or from `cut_back` if nothing replaces the text.

        `keep` is `rollback_to`, which the user may have edited. Lower it to `most_to_keep` before
        `roll_back`, and to `most_that_fits` before `cut_back`.
        """
        return None

    def is_settled(self, rounds: Sequence[Round]) -> bool:
        """Tells whether the criterion `settled` holds."""
        return is_settled(self.form, self.run.task["question"], rounds)

    def most_to_keep(self) -> int:
        """Returns the most segments that a summary may follow."""
        return most_to_keep(self.state, self.run)

    def reasoning(self, winner: Round) -> str:
        return winner["kept_text"] + winner["text"]

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        """Returns what stands for the answer if the winner has none."""
        return next((played["summary"] for played in reversed(rounds) if played["summary"]), "")


def findings(rounds: Sequence[Round]) -> list[str]:
    """Lists the verifier's messages that say more than no, each once, oldest first.

    A bare refusal would only remind the model of its mistake.
    """
    found = (
        verdict["message"].strip()
        for work in attempts(rounds)
        if (verdict := work["verdict"])
        and verdict["score"] < 1
        and {*words_in(verdict["message"])} - {*words_in(work["answer"])} - english.BARE_REFUSAL
    )
    return list(dict.fromkeys(found))
