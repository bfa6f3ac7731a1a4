"""The policy for code, text, labels, objects and calls: each round writes the answer whole."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

from ...decoding.fork_search import best_forks, fork_search
from ...decoding.forks import forks_of
from ...decoding.transcript import Transcript
from ...formats import Answer, AnswerFormat, Start
from ...runtime.checks import stages_given
from ...runtime.state import Evidence, Update
from ...sources.evidence import evidence_of
from ...sources.fields import ground
from ...sources.ids import question_instead
from ...sources.parts import read_in_parts
from ...text import english
from ...voting.tally import agreeing
from ..rounds import Written, draw_answer, round_label, round_seed, stream_round
from ..settings import RecRollSettings
from ..state import Round, rejected_answers, trace_ids
from ..strategies import RecRollRun, has_own_feedback, temperature_of
from ..summary import fit
from ..trace import roll_back
from .base import MAX_RETRIES, Policy

_Try = tuple[Start, Written]


class WholePolicy(Policy):
    name = "whole"
    # Without a check, nothing can show that another reply, call or object is better.
    unchecked_criteria = ("answered",)

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return not form.follows_reasoning

    async def write(self) -> Written:
        """Tries each way to begin, and its likeliest forks, until an answer is valid and new."""
        state, rejected = self.state, rejected_answers(self.state["history"])
        if "parts" in self.run.task:
            text, evidence = await read_in_parts(self.run, round_label(state))
            return await self.weighed(
                text, await draw_answer(state, self.run, text), Start(), evidence
            )
        # The format continues the prompt, so the trace becomes a part of that.
        prompt = self.run.task["token_ids"] + trace_ids(state["trace"])
        run = self.run.quiet if rejected else self.run
        run = replace(run, task={**run.task, "token_ids": prompt})

        def passes(tried: _Try) -> bool:
            is_old = agreeing(tried[1].answer.text, rejected, self.form.same)
            return not (is_old or _is_invalid(*tried))

        _, tried = await fork_search(
            run,
            await self.form.starts(run, is_greedy=False),
            complete=lambda start: self._complete(run, start),
            passes=passes,
            budget=repeat(1),
            # After a tool's error, a small model would rather make up the result than call again.
            rank=lambda start: bool(rejected) and start.is_constrained,
            expand=_forks,
        )
        written = replace(tried[-1][1], tokens=sum(one.tokens for _, one in tried))
        if rejected:
            stream_round(state, self.run, written)
        return written

    async def _complete(self, run: RecRollRun, start: Start) -> _Try:
        """Writes an answer and grounds its values. A call with a made-up id becomes a question."""
        label, options = round_label(self.state), self.request_options()
        text, evidence = await self.form.write(run, start, label, **options), Evidence()
        if not (start.tokens and start.is_constrained):  # grounding could undo a fork
            must_differ = "floors" in run.steering
            prefers = not (options["temperature"] or must_differ)
            text, evidence = await ground(run, text, start, label, prefers=prefers)
            may_ask = evidence and not (self.strategies.verifier or must_differ)
            if may_ask and (asked := await question_instead(run, text, label)):
                asked.discarded = len(text.tokens) + text.discarded
                start = Start(chance=1 - evidence.get("confidence", 0.0))
                text, evidence = asked, Evidence()
        answer = await draw_answer(self.state, run, text)
        return start, await self.weighed(text, answer, start, evidence)

    async def weighed(
        self, text: Transcript, answer: Answer, start: Start, evidence: Evidence
    ) -> Written:
        """Returns a whole reply as a round, with its evidence and its probability."""
        run = self.run
        evidence = evidence or await run.call(evidence_of, run, text.pieces, text.probs, start)
        chance = evidence.get("confidence", self.form.probability(text.probs, start))
        spent = len(text.tokens) + text.discarded
        return Written(text, answer, spent, vote_confidence=chance, evidence=evidence)

    def request_options(self) -> dict[str, Any]:
        temperature = temperature_of(self.settings) if self.state["round"] else 0.0
        return {"temperature": temperature, "seed": round_seed(self.state, self.run)}

    def most_to_keep(self) -> int:
        return 0

    async def feed_back(self, keep: int) -> Update | None:
        """Puts in "<answer> is wrong. <message>", unless the user has asked for other feedback."""
        run, current = self.run, self.state["current"]
        given = stages_given(run.strategies)
        if has_own_feedback(run.settings, given) or run.settings.traceback == "sdlg":
            return None
        message = current["verdict"]["message"].strip() if current["verdict"] else ""
        answer = current["answer"]
        both = english.WRONG_ANSWER.format(answer, message) if answer and message else message
        return roll_back(self.state, run, 0, both if fit(run, both) == both else fit(run, message))

    def reasoning(self, winner: Round) -> str:
        return winner["text"]

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        return self.form.fallback(winner["text"])


def _is_invalid(start: Start, written: Written) -> bool:
    return start.is_constrained and written.text.finish_reason == "stop" and not written.answer.text


async def _forks(tried: _Try) -> list[Start]:
    """Returns the likeliest forks of a valid object or call that is not itself a fork."""
    start, written = tried
    if start.tokens or not start.is_constrained or _is_invalid(start, written):
        return []
    forks = best_forks(forks_of(written.text), MAX_RETRIES)
    return [replace(start, tokens=fork.tokens) for fork in forks]
