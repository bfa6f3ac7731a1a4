"""The default policy for short answers, whose next move depends on how the round ended.

| Move | When | The next round starts from |
|---|---|---|
| continue | The work is unfinished | All of it |
| summarise | The same, and it has outgrown its room | A summary of it, and its last lines |
| repair | The verifier rejects a part that the model doubted | Another token there |
| inform | The verifier has said something new | All of its findings |
| restart | Otherwise | The prompt, and an opening that is untried |
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, pairwise

from ....llm_backends.protocol import Token, is_partial
from ...decoding.fork_search import fork_search
from ...decoding.forks import MIN_CHOICE, Fork, forks_at, up_to_a_choice
from ...decoding.generate import new_transcript
from ...decoding.transcript import Transcript
from ...formats import AnswerFormat
from ...runtime.settings import changed, non_default
from ...runtime.state import Update
from ...text import english
from ...text.words import words_in
from ...voting.tally import agreeing
from ..rounds import Written, draw_answer, stream_round, write_reasoning
from ..settings import RecRollSettings
from ..state import (
    Plan,
    Round,
    TraceSegment,
    new_plan,
    planned_tokens,
    rejected_answers,
    score_of,
    tokens_in,
    trace_ids,
    trace_text,
    without_summaries,
)
from ..strategies import RecRollRun, temperature_of, uses_default_loop
from ..summary import fit, removed_text, write_summary
from ..trace import cut_back, most_that_fits, roll_back
from .base import MAX_BREADTH, MAX_RETRIES, REPEAT_TOKENS, Policy, findings

_RANKS = range(1, 11)


class AdaptivePolicy(Policy):
    name = "adaptive"
    unchecked_criteria = ("settled",)

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return uses_default_loop(settings, given)

    async def write(self) -> Written:
        """Writes the planned round. If its answer was rejected before, it tries the near misses."""
        # Where the verifier named a step, the answer may be right.
        answered = [one for one in self.state["history"] if one["answer"]]
        unnamed = [one for one in answered if one["verdict"] and one["verdict"]["segment"] is None]
        if not (rejected := rejected_answers(unnamed)):
            return await self._reason(self.run, planned_tokens(self.state))
        written = await self._reason(self.run.quiet, planned_tokens(self.state))
        is_finished = written.text.finish_reason == "stop"
        if is_finished and agreeing(written.answer.text, rejected, self.form.same):
            written = await self._other_answer(written, rejected)
        stream_round(self.state, self.run, written)
        return written

    async def _reason(self, run: RecRollRun, start: Sequence[Token]) -> Written:
        state, plan = self.state, self.state["plan"]
        # A round with nothing to set it apart from an earlier one must be sampled.
        is_bare = plan and plan["move"] in ("restart", "repair") and not start
        temperature = temperature_of(self.settings, is_greedy=not is_bare)
        may_go_on = state["round"] + 1 < self.settings.max_rounds
        return await write_reasoning(
            state, run, start, temperature, may_go_on=may_go_on, may_exit=True
        )

    async def _other_answer(self, first: Written, rejected: dict[int, str]) -> Written:
        """Forks at the answer's words, in the reasoning or the answer. Returns `first` at worst."""
        run, words = self.run.quiet, _key_words(first.answer.text)

        async def complete(fork: Fork) -> Written:
            if fork.source is first.text.tokens:
                return await self._reason(run, fork.tokens)
            answer = await draw_answer(self.state, run, first.text, start=fork.tokens)
            return Written(first.text, answer, answer.generated_tokens - len(fork.tokens))

        def is_new(answer: str) -> bool:
            return bool(answer) and not agreeing(answer, rejected, self.form.same)

        texts = filter(None, [first.text, first.answer.written])
        passed, tried = await fork_search(
            run,
            [fork for text in texts for fork in await self._forks_in(text, words)],
            complete=complete,
            passes=lambda other: is_new(other.answer.text),
            budget=[1] * MAX_RETRIES,
            rank=lambda fork: fork.token.prob,
        )
        return replace([*passed, first][0], tokens=sum(one.tokens for one in [first, *tried]))

    async def trace_back(self) -> Update:
        plan = await self._choose_move()
        return {"rollback_to": plan["keep"], "plan": plan}

    async def _choose_move(self) -> Plan:
        state, rounds, size = self.state, self.rounds, len(self.state["trace"])
        most, goes_on = most_that_fits(state, self.run), self._is_unfinished()
        # An informed round is worth repairing only if it is the best so far.
        was_informed = rounds[-1].get("move") == "inform"
        is_vain = was_informed and score_of(rounds[-1]) <= max(map(score_of, rounds[:-1]))
        if state["round"] < self.settings.max_rounds and not is_vain:
            for index, words in self._suspects(goes_on):
                if index <= most and (fork := await self._new_fork(index, words)):
                    return new_plan("repair", index, fork)
        if not goes_on:
            return new_plan("inform" if _has_news(rounds) else "restart", 0)
        if most == size and self._may_grow():
            return new_plan("continue", size)
        return new_plan("summarise", 0, self._last_lines())

    def _suspects(self, goes_on: bool) -> list[tuple[int, set[str] | None]]:
        """Lists the segments that a repair may change, each with the words that it may change."""
        current, trace = self.state["current"], self.state["trace"]
        if not (verdict := current["verdict"]) or verdict["score"] == 1:
            return []
        if (named := verdict["segment"]) is not None:
            quoted = _key_words(trace[named]["text"], verdict["message"])
            return [] if trace[named]["is_summary"] else [(named, quoted), (named, None)]
        if goes_on:  # the answer to unfinished work is a guess, and its failure faults no step
            return []
        # A bare no does not say that the fault is in the answer, so it gets one repair in a row.
        is_bare = not findings([current])
        if is_bare and current.get("move") == "repair":
            return []
        words = _key_words(current["answer"], verdict["message"])
        if is_bare and not words:
            words = _key_words(current["answer"])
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
            *earlier, latest = findings(self.rounds)
            text = fit(run, " ".join([*earlier, fit(run, latest)]), keep_end=True)
        elif plan["move"] == "summarise":
            if "summary_template" not in non_default(self.settings):
                onward = changed(self.settings, {"summary_template": english.PROGRESS_TEMPLATE})
                run = replace(run, settings=onward)
            text, spent = await write_summary(state, run, keep, "", of_progress=True)
            text = fit(run, text or removed_text(state, keep), keep_end=not text)
        if text:
            return {**roll_back(state, run, keep, text, spent), "plan": plan}
        return {**cut_back(state, run, keep, "", spent), "plan": plan}

    async def _completed_plan(self, keep: int) -> Plan:
        """Gives a restart its opening. If `rollback_to` was edited, it plans a move from there."""
        state, plan = self.state, self.state["plan"]
        if plan and plan["keep"] == keep and plan["move"] != "restart":
            return plan
        if not keep:
            return new_plan("restart", 0, await self._new_opening())
        if keep == len(state["trace"]):
            return new_plan("continue", keep)
        is_summary = state["trace"][keep]["is_summary"]
        return new_plan("repair", keep, [] if is_summary else await self._new_fork(keep, None))

    def fallback(self, rounds: Sequence[Round], winner: Round) -> str:
        return self.form.fallback(winner["text"])

    # Repairs and restarts take a token that no round has taken there.

    async def _new_opening(self) -> list[Token]:
        """Returns the likeliest way to begin that no round has taken, if any is left."""
        run = self.run
        # Every thought opens alike, so it restarts at its first real choice.
        trunk = await up_to_a_choice(run, MIN_CHOICE) if run.task["thinking"] else []
        forks = await self._forks(run.task["token_ids"], trunk, [len(trunk)])
        return self._first_untried([], forks)

    async def _new_fork(self, index: int, words: set[str] | None) -> list[Token]:
        """Returns a segment up to a doubtful token in `words`, with an untried one there."""
        kept, tokens = self.state["trace"][:index], tokens_in([self.state["trace"][index]])
        text = new_transcript(self.run, trace_ids(kept), len(tokens) + 1).replay(tokens)
        return self._first_untried(kept, await self._forks_in(text, words))

    async def _forks_in(self, text: Transcript, words: set[str] | None) -> list[Fork]:
        """Forks the least sure tokens of `words`, or of any word, earliest first."""
        places = {
            place
            for word in re.finditer(r"\w+", text.text)
            if words is None or word[0].casefold() in words
            for place in text.tokens_of(*word.span())
        }
        # A token that is only a part of a character has no piece, or starts at no boundary.
        whole = [place for place in text.boundaries if place in places and text.pieces[place]]
        least_sure = sorted(whole, key=lambda place: text.tokens[place].prob)[:MAX_BREADTH]
        forks = await self._forks(text.context, text.tokens, sorted(least_sure))
        return [fork for fork in forks if fork.token.id != text.tokens[fork.place].id]

    async def _forks(
        self, context: Sequence[int], source: Sequence[Token], places: Sequence[int]
    ) -> list[Fork]:
        tokenizer = self.run.tokenizer
        forks = await forks_at(self.run, context, source, places, _RANKS[: tokenizer.vocab_size])
        return [f for f in forks if f.token.prob > 0 and f.token.id not in tokenizer.end_ids]

    def _first_untried(self, kept: list[TraceSegment], forks: Sequence[Fork]) -> list[Token]:
        tried = [one["kept_text"] + one["text"] for one in self.rounds]
        for fork in forks:
            text = new_transcript(self.run, trace_ids(kept), fork.place + 2).replay(fork.tokens)
            if not any(earlier.startswith(trace_text(kept) + text.text) for earlier in tried):
                return fork.tokens
        return []

    # Work that the token limit has cut off goes on, or is summarised.

    def _is_unfinished(self) -> bool:
        """Tells whether the token limit cut off work that does not loop."""
        return self.rounds[-1]["finish_reason"] == "length" and not self._loops()

    def _loops(self) -> bool:
        """Tells whether the trace ends in a passage that it has had twice before.

        A thought restates its lists and grids as it works, so there the text between must repeat.
        """
        ids = trace_ids(self.state["trace"])
        end = ids[-REPEAT_TOKENS:]
        starts = [start for start in range(len(ids)) if ids[start : start + REPEAT_TOKENS] == end]
        turns = {tuple(ids[start:stop]) for start, stop in pairwise(starts[-MAX_RETRIES:])}
        return len(starts) >= MAX_RETRIES and (len(turns) == 1 or not self.run.task["thinking"])

    def _may_grow(self) -> bool:
        """Tells whether the trace may take another round of work, if the window has room for it.

        The trace holds `max_depth` rounds. A summary loses much of a thought, so a thinking model
        has that limit only if the user has set it, and never once it has begun to reply.
        """
        run, settings, trace = self.run, self.settings, self.state["trace"]
        is_replying = run.chat.close_thinking in trace_text(trace)
        if run.task["thinking"] and (is_replying or settings.max_depth is None):
            return True
        work = trace_ids(without_summaries(trace))
        return len(work) <= (settings.resolved("max_depth") - 1) * settings.token_limit

    def _last_lines(self) -> list[Token]:
        """Returns the trace's end, of half a round at most, so that work resumes in mid-step."""
        tokenizer, tokens = self.run.tokenizer, tokens_in(without_summaries(self.state["trace"]))
        tokens = tokens[max(0, len(tokens) - self.settings.token_limit // 2) :]
        pieces = [tokenizer.decode([token.id]) for token in tokens[: len(tokens) // 2]]
        lines = (i + 1 for i, piece in enumerate(pieces) if piece.endswith("\n"))
        characters = (i for i, token in enumerate(tokens) if not is_partial(token.id, tokenizer))
        return tokens[next(chain(lines, characters), len(tokens)) :]


def _key_words(text: str, quoted_in: str | None = None) -> set[str]:
    """Returns a text's numbers, or else its words. With `quoted_in`, only those that it has too."""
    words = set(words_in(text))
    words = {word for word in words if word.isdecimal()} or words
    return words if quoted_in is None else words & set(words_in(quoted_in))


def _has_news(rounds: list[Round]) -> bool:
    """Tells whether there is a finding that no round has been shown, and it is time to show it.

    Informed starts alternate with restarts, since a small model often copies an answer from the
    very message that rejects it.
    """
    starts = [i for i, played in enumerate(rounds) if played.get("move") in ("inform", "restart")]
    if starts and rounds[starts[-1]].get("move") == "inform":
        return False
    shown = max((i for i in starts if rounds[i].get("move") == "inform"), default=0)
    return len(findings(rounds)) > len(findings(rounds[:shown]))
