"""The default policy for short answers, whose next move depends on how the round ended.

| Move | When | The next round starts from |
|---|---|---|
| continue | The work is unfinished | All of it |
| summarise | The same, and it has outgrown its room | A summary of it, and its last lines |
| repair | The verifier rejects a part that the model doubted | Another token there |
| inform | The verifier has said something new | All of its findings |
| restart | Otherwise | The prompt, and an opening that is untried |
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from .....llm_backends import Token
from ....formats import AnswerFormat
from ....runtime.settings import changed
from ....runtime.state import Update
from ...settings import RecRollSettings
from ...state import Move, Plan, Round, planned_tokens, rejected_answers, score_of
from ...strategies import RecRollRun, is_left_to_the_default, temperature_of
from ...trace.rollback import cut_back, most_that_fits, roll_back
from ...trace.summary import fit, removed_text, write_summary
from ...writing import FORKS_TRIED, Tries, Written, draw_answer, first_not_rejected, write_reasoning
from ..base import Policy
from ..findings import findings, has_news
from .unfinished import is_unfinished, last_lines, may_grow
from .untried import forks_in, key_words, new_fork, new_opening

_USUAL = RecRollSettings()
# It is no longer than the usual template, for which room is kept.
_PROGRESS_TEMPLATE = "My work so far: {summary}\n\nNow back to where I was.\n\n"
_MOST_VAIN_REPAIRS = 2


class Adaptive(Policy):
    name = "adaptive"
    unchecked_criteria = ("settled",)
    final_answer = "supported"

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return is_left_to_the_default(settings, given)

    async def write(self) -> Written:
        history = self.state["history"]
        # Where the verifier named a step, the answer may be right.
        unnamed = [one for one in history if one["verdict"] and one["verdict"]["segment"] is None]
        rejected = rejected_answers([played for played in unnamed if played["answer"]])
        return await first_not_rejected(self.state, self.run, rejected, self._tries)

    async def _tries(self, run: RecRollRun) -> Tries:
        """Yields the planned round, then answers that the model nearly wrote, then that again."""
        first = await self._reason(run, planned_tokens(self.state))
        yield first
        if first.text.finish_reason != "stop":
            return
        spent, words = first.tokens, key_words(first.answer.text)
        texts = filter(None, [first.text, first.answer.written])
        forks = [fork for text in texts for fork in await forks_in(run, text, words)]
        for fork in sorted(forks, key=lambda fork: -fork.token.prob)[:FORKS_TRIED]:
            if fork.source is first.text.tokens:
                other = await self._reason(run, fork.tokens)
            else:
                answer = await draw_answer(self.state, run, first.text, start=fork.tokens)
                other = Written(first.text, answer, answer.generated_tokens - len(fork.tokens))
            spent += other.tokens
            if other.answer.text:
                yield replace(other, tokens=spent)
        yield replace(first, tokens=spent)

    async def _reason(self, run: RecRollRun, start: Sequence[Token]) -> Written:
        state, plan = self.state, self.state.get("plan")
        # A round with nothing to set it apart from an earlier one must be sampled.
        is_bare = plan and plan["move"] in ("restart", "repair") and not start
        temperature = temperature_of(self.settings, is_greedy=not is_bare)
        may_go_on = state["round"] + 1 < self.settings.max_rounds
        return await write_reasoning(state, run, start, temperature, may_go_on=may_go_on)

    async def trace_back(self) -> Update:
        plan = await self._choose_move()
        return {"rollback_to": plan["keep"], "plan": plan}

    async def _choose_move(self) -> Plan:
        state, run = self.state, self.run
        rounds, size = [*state["history"], state["current"]], len(state["trace"])
        most, goes_on = most_that_fits(state, run), is_unfinished(state)
        if state["round"] < self.settings.max_rounds and _is_worth_repairing(rounds):
            for index, words in self._suspects(goes_on):
                if index <= most and (fork := await new_fork(state, run, index, words)):
                    return _plan("repair", index, fork)
        if not goes_on:
            return _plan("inform" if has_news(rounds) else "restart", 0)
        if most == size and may_grow(state, run):
            return _plan("continue", size)
        return _plan("summarise", 0, last_lines(state, run))

    def _suspects(self, goes_on: bool) -> list[tuple[int, set[str] | None]]:
        """Lists the segments that a repair may change, each with the words that it may change."""
        current, trace = self.state["current"], self.state["trace"]
        if not (verdict := current["verdict"]) or verdict["score"] == 1:
            return []
        if (named := verdict["segment"]) is not None:
            quoted = key_words(trace[named]["text"], verdict["message"])
            return [] if trace[named]["is_summary"] else [(named, quoted), (named, None)]
        if goes_on:  # the answer to unfinished work is a guess, and its failure faults no step
            return []
        words = key_words(current["answer"], verdict["message"])
        if not (words or findings([current])):
            words = key_words(current["answer"])
        return [
            (i, words) for i, segment in enumerate(trace) if words and not segment["is_summary"]
        ]

    async def feed_back(self, keep: int) -> Update:
        """Makes the planned move, which may carry over findings or unfinished work."""
        state, run = self.state, self.run
        if state["round"] >= self.settings.max_rounds:  # no round is left to read a move
            return {"history": [state["current"]]}
        plan = await self._completed_plan(min(keep, most_that_fits(state, run)))
        keep, text, spent = plan["keep"], "", 0
        if plan["move"] == "inform":
            *earlier, latest = findings([*state["history"], state["current"]])
            text = fit(run, " ".join([*earlier, fit(run, latest)]), keep_end=True)
        elif plan["move"] == "summarise":
            if self.settings.summary_template == _USUAL.summary_template:
                onward = changed(self.settings, {"summary_template": _PROGRESS_TEMPLATE})
                run = replace(run, settings=onward)
            text, spent = await write_summary(state, run, keep, "", of_progress=True)
            text = fit(run, text or removed_text(state, keep), keep_end=not text)
        if text:
            return {**roll_back(state, run, keep, text, spent), "plan": plan}
        return {**cut_back(state, run, keep, "", spent), "plan": plan}

    async def _completed_plan(self, keep: int) -> Plan:
        """Gives a restart its opening. If `rollback_to` was edited, it plans a move from there."""
        state, run, plan = self.state, self.run, self.state["plan"]
        if plan and plan["keep"] == keep and plan["move"] != "restart":
            return plan
        if not keep:
            return _plan("restart", 0, await new_opening(state, run))
        if keep == len(state["trace"]):
            return _plan("continue", keep)
        is_summary = state["trace"][keep]["is_summary"]
        return _plan("repair", keep, [] if is_summary else await new_fork(state, run, keep, None))


def _plan(move: Move, keep: int, start: Sequence[Token] = ()) -> Plan:
    ids, probs = [token.id for token in start], [token.prob for token in start]
    return Plan(move=move, keep=keep, token_ids=ids, probs=probs)


def _is_worth_repairing(rounds: list[Round]) -> bool:
    """Returns False once two repairs running, or an informed round, failed to raise the score."""
    *earlier, latest = rounds
    if latest.get("move") == "inform":
        return score_of(latest) > max(map(score_of, earlier))
    before, *last = rounds[-_MOST_VAIN_REPAIRS - 1 :]
    return len(last) < _MOST_VAIN_REPAIRS or any(
        played.get("move") != "repair" or score_of(played) > score_of(before) for played in last
    )
