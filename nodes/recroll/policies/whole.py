"""The policy for code, text, labels, objects and calls: each round writes the answer whole."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...answers.formats import AnswerFormat
from ...decoding.forks import RANKS, likeliest_forks
from ...selection.selector import Selector
from ...selection.vote import Vote
from ..settings import RecRollSettings
from ..state import Round, rejected_answers
from ..strategies import RecRollRun, temperature_of
from ..trace.segments import trace_ids
from ..trace.summary import fit
from ..vote.choosing import choose_round
from ..writing import (
    FORKS_TRIED,
    Tries,
    Written,
    draw_answer,
    first_not_rejected,
    round_label,
    round_seed,
)
from .summarising import Summarising


class Whole(Summarising):
    name = "whole"
    # Without a check, nothing can show that another reply, call or object is better.
    unchecked_criteria = ("answered",)

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return not form.follows_reasoning

    async def write(self) -> Written:
        rejected = rejected_answers(self.state["history"])
        return await first_not_rejected(self.state, self.run, rejected, self._tries)

    async def _tries(self, run: RecRollRun) -> Tries:
        """Yields an answer for each way to begin, each followed by its likeliest forks."""
        state, form, task = self.state, self.form, self.task.copy()
        task["token_ids"] = task["token_ids"] + trace_ids(state["trace"])
        starts = await form.starts(run, task, is_greedy=False)
        if rejected_answers(state["history"]):
            # After a tool's error, a small model would rather make up the result than call again.
            starts.sort(key=lambda start: not start.is_constrained)
        temperature = temperature_of(self.settings) if state["round"] else 0.0
        options = {"ranks": RANKS, "temperature": temperature, "seed": round_seed(state, run)}
        spent = 0
        while starts:
            start = starts.pop(0)
            text = await form.write(run, task, start, round_label(state), **options)
            answer = await draw_answer(state, run, text)
            spent += len(text.tokens)
            yield Written(text, answer, spent, vote_confidence=form.probability(text.probs, start))
            if start.is_constrained and not start.tokens:
                forks = (await likeliest_forks(run, text, 0.0))[:FORKS_TRIED]
                starts[:0] = [replace(start, tokens=fork.tokens) for fork in forks]

    def most_to_keep(self) -> int:
        return 0

    async def summarise(self, keep: int, message: str) -> tuple[str, int]:
        """Unless a summary was asked for, says which answer failed and why, or only why."""
        if self.settings.feedback or self.strategies.summariser:
            return await super().summarise(keep, message)
        answer = self.state["current"]["answer"]
        both = f"{answer} is wrong. {message}".strip() if answer and message else message
        fits = fit(self.run, self.task, both) == both
        return both if fits else fit(self.run, self.task, message), 0

    @classmethod
    def vote(
        cls,
        settings: RecRollSettings,
        form: AnswerFormat,
        question: str,
        rounds: Sequence[Round],
        selector: Selector | None,
    ) -> Vote:
        """Gives the winner its own probability as its confidence, times the verifier's score."""
        rule = "last" if settings.final_answer in (None, "last") else "consensus"
        vote = choose_round(form, question, rounds, rule, selector)
        winner = rounds[vote.leader]
        confidence = (winner["vote_confidence"] or 0.0) * bool(winner["answer"])
        score = winner["verdict"]["score"] if winner["verdict"] else 1.0
        return replace(vote, confidence=confidence * score)

    def reasoning(self, winner: Round) -> str:
        return winner["text"]

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        return self.form.fallback(winner["text"])
