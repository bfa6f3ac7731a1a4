"""The default policy for code, text, objects and calls that a verifier checks.

A rejected answer keeps everything before its fault, and goes on in a way that is untried. The
feedback node does the search, since only that shows how much is kept, and `write` hands it on.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate, islice, repeat
from typing import Any, NamedTuple

from ....llm_backends import Token
from ...decoding.fork_search import fork_search
from ...decoding.forks import WIDE_RANKS, shared_length
from ...decoding.generate import derive_seed, stream
from ...decoding.transcript import Transcript
from ...formats import AnswerFormat, Reasoning, Start
from ...formats.answer_forks import Choices, opening_of
from ...prompt.encode import followed_up
from ...runtime.settings import changed
from ...runtime.state import Update
from ...text import Span, english
from ...voting.tally import agreeing
from ..rounds import Written, draw_answer, round_label
from ..settings import RecRollSettings
from ..state import (
    Round,
    TraceSegment,
    new_plan,
    rejected_answers,
    trace_ids,
    trace_text,
    without_summaries,
)
from ..strategies import RecRollRun, temperature_of, uses_default_loop
from ..summary import fit
from ..trace import cut_back, segments_between
from .base import MAX_BREADTH, MAX_RETRIES, REPEAT_TOKENS, findings
from .repair_ranking import Lead, PastReply, ranked_leads, restored, stored, within
from .whole import WholePolicy

# How much a reply that is begun anew counts, beside a fork's probability.
_WEIGHT_OF_A_RESTART = 0.5


class RepairPolicy(WholePolicy):
    name = "repairing"

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        is_checked = form.has_parts and "verifier" in given and "generate" not in given
        return is_checked and uses_default_loop(settings, given)

    def request_options(self) -> dict[str, Any]:
        return {**super().request_options(), "ranks": WIDE_RANKS}

    def may_fork(self, played: Round) -> bool:
        # An object that was cut off has no verdict, and its forks would only be shorter.
        return "reply" in played and bool(played["verdict"])

    def search(self, named: Span | None) -> "ReplySearch":
        return ReplySearch(self, named)

    async def write(self) -> Written:
        """Hands on the reply that `feed_back` has found, or else writes a whole one."""
        state, run = self.state, self.run
        if not (found := state["plan"] and state["plan"].get("found")):
            written = await super().write()
            return replace(written, reply=stored(written.text, Lead("restart")))
        kept, reason = len(trace_ids(state["trace"])), found["finish_reason"]
        whole = restored(run, found["reply"], reason)
        text = Transcript.finished(run.tokenizer, whole.prefix(kept), whole.received[kept:], reason)
        stream(run, text, round_label(state))
        if run.calls is not None:
            run.calls.extend(found["calls"])
        start = Start(is_constrained=bool(self.form.region(run, whole.text)))
        written = await self.weighed(whole, await draw_answer(state, run, text), start, {})
        return replace(written, text=text, tokens=found["tokens"], reply=found["reply"])

    async def trace_back(self) -> Update:
        """Cuts the trace at the likeliest place for a repair, and keeps what is before it."""
        verdict = self.state["current"]["verdict"]
        is_final = verdict and verdict["score"] == 1 and not self.strategies.execute
        if is_final or not self.may_fork(self.state["current"]):
            return {"rollback_to": 0}
        if verdict and verdict["segment"] is not None:
            return {"rollback_to": verdict["segment"]}
        leads = await self.run.call(self.search(None).forks)
        trace, keep = self._cut(leads[0].ids if leads else [])
        return {"trace": trace, "rollback_to": keep, "plan": new_plan("repair", keep)}

    async def feed_back(self, keep: int) -> Update | None:
        state, run, current = self.state, self.run, self.state["current"]
        if state["round"] >= self.settings.max_rounds:
            return {"history": [current]}
        if not self.may_fork(current):
            return await super().feed_back(keep)
        is_as_planned = state["plan"] and state["plan"]["keep"] == keep
        search = self.search(None if is_as_planned else self._span(keep))
        passed, tried = await fork_search(
            run,
            await run.call(search.leads),
            complete=search.complete,
            passes=search.is_new,
            budget=repeat(1),
        )
        if not passed:
            last = {**current, "generated_tokens": current["generated_tokens"] + search.spent}
            return {"history": [last], "stop_reason": "exhausted"}
        lead, text, _ = passed[0]
        reply = stored(text, lead)
        reply["passed_over"] = [one.lead.key for one in tried[:-1]]
        if any(one.lead.move == "inform" for one in tried):
            reply["shown"] = search.latest.message
        trace, keep = self._cut(reply["token_ids"])
        plan = new_plan(lead.move, keep)
        plan["found"] = {
            "reply": reply,
            "finish_reason": text.finish_reason or "length",
            "tokens": search.spent,
            "calls": run.calls or [],
        }
        note = reply["shown"] if lead.move == "inform" else ""
        return {**cut_back({**state, "trace": trace}, run.unrecorded, keep, note, 0), "plan": plan}

    def _span(self, index: int) -> Span | None:
        """Returns where a segment stands in the reply."""
        trace = self.state["trace"]
        start = len(trace_text(without_summaries(trace[:index])))
        is_written = index < len(trace) and not trace[index]["is_summary"]
        return (start, start + len(trace[index]["text"])) if is_written else None

    def _cut(self, ids: list[int]) -> tuple[list[TraceSegment], int]:
        """Cuts the trace where `ids` leave it. Returns it, and the number of segments before."""
        trace, current = self.state["trace"], self.state["current"]
        if any(segment["is_summary"] for segment in trace) or "reply" not in current:
            return trace, 0
        text = restored(self.run, current["reply"], current["finish_reason"])
        shared = shared_length(trace_ids(trace), ids)
        shared = max(count for count in text.boundaries if count <= shared)
        cuts = sorted({0, shared, *accumulate(len(segment["token_ids"]) for segment in trace)})
        return segments_between(text, cuts), cuts.index(shared)

    def reasoning(self, winner: Round) -> str:
        return winner["kept_text"] * ("move" in winner) + winner["text"]


class _Try(NamedTuple):
    lead: Lead
    text: Transcript
    answer: str


class ReplySearch:
    """The starts, the completion and the test of the search for the next round's reply."""

    def __init__(self, policy: RepairPolicy, named: Span | None) -> None:
        self.run, self._form, self._policy = policy.run.quiet, policy.form, policy
        self.played = [
            PastReply(
                policy.run, one, one["reply"], named if one is policy.state["current"] else None
            )
            for one in policy.rounds
            if "reply" in one
        ]
        self.latest = self.played[-1]
        # The words before a block often commit the model to what was wrong in it.
        self._fresh = Lead("restart", opening_of(self.run), _WEIGHT_OF_A_RESTART)
        self.spent = 0
        """The tokens of all that it has written."""

    def forks(self) -> list[Lead]:
        is_located = self._form.must_be_whole or bool(self.latest.named)
        leads = ranked_leads(self.played, self._fresh, is_located=is_located)
        return list(islice(leads, MAX_BREADTH))

    def leads(self) -> list[Lead]:
        """Lists what to try: a reply that sees the message, forks, and at last samples."""
        latest, fresh, leads = self.latest, self._fresh, self.forks()
        if not latest.choices.region:  # a refusal, or words in place of a call
            leads = [fresh, *(lead for lead in leads if lead is not fresh)]
        if self._form.can_be_informed and findings([latest.round]):
            informed = replace(fresh, move="inform")
            is_news = all(one.reply["shown"] != latest.message for one in self.played)
            if latest.spans and not latest.named:
                leads = [replace(informed, was_pointed_at=True), *leads, informed]
            else:
                leads = [informed, *leads] if is_news and not latest.named else [*leads, informed]
        parts = self.run.settings.seed, latest.round["round"]
        return [*leads, *(replace(fresh, seed=derive_seed(*parts, n)) for n in range(MAX_RETRIES))]

    def is_new(self, tried: _Try) -> bool:
        lead, _, answer = tried
        rejected = rejected_answers(self._policy.rounds)
        same = [rejected[index] for index in agreeing(answer, rejected, self._form.same)]
        # A message may well be about a parameter's name or a docstring, which a vote ignores.
        if (lead.was_pointed_at or lead.move == "inform") and not self._form.must_be_whole:
            same = [one for one in same if "".join(answer.split()) == "".join(one.split())]
        return bool(answer) and not same

    async def complete(self, lead: Lead) -> _Try | None:
        run, form, tokens = self.run, self._form, lead.tokens
        start = Start(tokens, is_constrained=True)
        if lead.move == "inform":
            if not (run := await run.call(self._informed)):
                return None
            if form.calls_tools and not self.latest.choices.region:  # words may be mended as words
                start, *_ = await form.starts(run, is_greedy=True)
                lead = replace(lead, was_pointed_at=False)
            elif lead.was_pointed_at:
                start = replace(start, tokens=await self._mended(run))
                lead = replace(lead, tokens=start.tokens)
        elif lead is self._fresh and self.latest.choices.region:
            trial = await self._write(_limited(run, len(tokens) + REPEAT_TOKENS), start)
            if self._goes_the_old_way(trial):
                return _Try(lead, trial, "")
            start = replace(start, tokens=trial.received)
        text = await self._write(run, start, lead.seed)
        is_cut_off, label = text.finish_reason == "length", round_label(self._policy.state)
        reasoning = Reasoning(text.text, text.token_ids, is_cut_off, label)
        return _Try(lead, text, (await form.extract(self.run, reasoning)).text)

    def _goes_the_old_way(self, trial: Transcript) -> bool:
        """Tells whether the unfinished answer of a restart begins as an earlier one did."""
        begun = trial.text[slice(*self._form.region(self.run, trial.text) or (0, 0))].strip()
        is_old = any(played["answer"].startswith(begun) for played in self._policy.rounds)
        return trial.finish_reason == "length" and bool(begun) and is_old

    def _informed(self) -> RecRollRun | None:
        """Returns a run in which the user has answered with the message, if the window has room."""
        run, reply = self.run, self.latest.choices.text.token_ids
        request = english.REPAIR_REQUEST.format(fit(run, self.latest.message, keep_end=True))
        prompt = followed_up(run, reply, request)
        if (room := run.tokenizer.context_window - len(prompt)) <= len(reply):
            return None
        return _limited(replace(run, task={**run.task, "token_ids": prompt}), room)

    async def _mended(self, informed: RecRollRun) -> list[Token]:
        """Has the model write the faulty part again, and forks there if it writes the same."""
        old, span = self.latest.choices.text, self.latest.spans[0]
        places = self.latest.choices.places(span)
        start = Start(old.tokens[: places.start], is_constrained=True)
        text = await self._write(_limited(informed, places.stop), start)
        if text.token_ids[: places.stop - 1] != old.token_ids[: places.stop - 1]:
            return text.received
        tokens = [*text.received, *old.received[len(text.received) :]]
        again = Transcript.finished(informed.tokenizer, text.context, tokens)
        forks = within(Choices(self.run, again), span)
        return max(forks, key=lambda one: one[0])[1].tokens if forks else text.received

    async def _write(self, run: RecRollRun, start: Start, seed: int | None = None) -> Transcript:
        sampling = {"temperature": temperature_of(run.settings), "seed": seed}
        options = {} if seed is None else sampling
        label, given = round_label(self._policy.state), len(start.tokens)
        text = await self._form.write(run, start, label, ranks=WIDE_RANKS, **options)
        self.spent += max(0, len(text.tokens) - given) + bool(given) + text.discarded
        return text


def _limited(run: RecRollRun, tokens: int) -> RecRollRun:
    limit = min(tokens, run.settings.token_limit)
    return replace(run, settings=changed(run.settings, {"max_new_tokens": limit}))
