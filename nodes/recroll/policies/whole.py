"""The policy for code, text, labels, objects and calls: each round writes the answer whole."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ...decoding.forks import likeliest_forks
from ...formats import AnswerFormat, Start
from ...formats.untried import untried_of
from ...sources.clarify import question_instead
from ...sources.evidence import evidence_of
from ...sources.fields import ground
from ...voting.selector.model import Selector
from ...voting.selector.vote import Vote
from .. import writing
from ..settings import RecRollSettings
from ..state import Round, rejected_answers
from ..strategies import RecRollRun, temperature_of
from ..trace.segments import trace_ids
from ..trace.summary import fit
from ..vote.choosing import Asked
from .paper import Summarising


class Whole(Summarising):
    name = "whole"
    # Without a check, nothing can show that another reply, call or object is better.
    unchecked_criteria = ("answered",)

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return not form.follows_reasoning

    async def write(self) -> writing.Written:
        rejected = rejected_answers(self.state["history"])
        return await writing.first_not_rejected(self.state, self.run, rejected, self._tries)

    async def _tries(self, run: RecRollRun) -> writing.Tries:
        """Yields an answer for each way to begin, each followed by its likeliest forks."""
        state, form, prompt = self.state, self.form, run.task["token_ids"]
        # The format continues the prompt, so the trace becomes a part of that.
        run = replace(run, task={**run.task, "token_ids": prompt + trace_ids(state["trace"])})
        starts = await form.starts(run, is_greedy=False)
        if rejected_answers(state["history"]):
            # After a tool's error, a small model would rather make up the result than call again.
            starts.sort(key=lambda start: not start.is_constrained)
        options, spent = self.request_options(), 0
        while starts:
            start = starts.pop(0)
            text = await form.write(run, start, writing.round_label(state), **options)
            evidence = None
            if not (start.tokens and start.is_constrained):  # the search would only undo a fork
                prefers = not (options["temperature"] or untried_of(run.steering))
                label = writing.round_label(state)
                text, evidence = await ground(run, text, start, label, prefers=prefers)
                may_ask = evidence and not (self.strategies.verifier or untried_of(run.steering))
                if may_ask and (asked := await question_instead(run, text, label)):
                    asked.discarded = len(text.tokens) + text.discarded
                    start = Start(chance=1 - evidence.get("confidence", 0.0))
                    text, evidence = asked, None
            answer = await writing.draw_answer(state, run, text)
            spent += len(text.tokens) + text.discarded
            is_invalid = start.is_constrained and text.finish_reason == "stop" and not answer.text
            if not (is_invalid and starts):
                evidence = evidence or await run.call(
                    evidence_of, run, text.pieces, text.probs, start
                )
                chance = evidence.get("confidence", form.probability(text.probs, start))
                yield writing.Written(
                    text, answer, spent, vote_confidence=chance, evidence=evidence
                )
            if start.is_constrained and not start.tokens and not is_invalid:
                forks = likeliest_forks(text, 0.0)[: writing.FORKS_TRIED]
                starts[:0] = [replace(start, tokens=fork.tokens) for fork in forks]

    def request_options(self) -> dict[str, Any]:
        temperature = temperature_of(self.settings) if self.state["round"] else 0.0
        return {"temperature": temperature, "seed": writing.round_seed(self.state, self.run)}

    def most_to_keep(self) -> int:
        return 0

    async def summarise(self, keep: int, message: str) -> tuple[str, int]:
        """Returns "<answer> is wrong. <message>", unless the user has asked for a summary."""
        if self.settings.feedback or self.strategies.summariser:
            return await super().summarise(keep, message)
        answer = self.state["current"]["answer"]
        both = f"{answer} is wrong. {message}".strip() if answer and message else message
        fits = fit(self.run, both) == both
        return both if fits else fit(self.run, message), 0

    @classmethod
    def vote(
        cls, task: Asked, rounds: Sequence[Round], rule: str | None, selector: Selector | None
    ) -> Vote:
        """Gives the winner its own probability as its confidence, times the verifier's score."""
        vote = super().vote(task, rounds, "consensus" if rule == "supported" else rule, selector)
        winner = rounds[vote.leader]
        confidence = (winner["vote_confidence"] or 0.0) * bool(winner["answer"])
        score = winner["verdict"]["score"] if winner["verdict"] else 1.0
        return replace(vote, confidence=confidence * score)

    def reasoning(self, winner: Round) -> str:
        return winner["text"]

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        return self.form.fallback(winner["text"])
