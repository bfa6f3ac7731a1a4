"""The default policy for code, text, objects and calls that a verifier checks.

A rejected answer keeps everything before its fault, and goes on in a way that is untried. The
feedback node does the search, since only that shows how much is kept, and `write` hands it on.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

from ....decoding.forks import WIDE_RANKS, shared_length
from ....decoding.generate import replayed, write
from ....decoding.transcript import Transcript
from ....formats import AnswerFormat, Start
from ....runtime.state import Update
from ....sources.evidence import evidence_of
from ....text.extraction import Span
from ....voting.selector.model import Selector
from ....voting.selector.vote import Vote
from ...settings import RecRollSettings
from ...state import Plan, Round, TraceSegment, score_of
from ...strategies import is_left_to_the_default
from ...trace.rollback import cut_back
from ...trace.segments import trace_ids, trace_text
from ...vote.choosing import Asked
from ...writing import Written, draw_answer, round_label
from ..whole import Whole
from .replies import Played, restored, stored
from .search import Search


class Repairing(Whole):
    name = "repairing"

    @staticmethod
    def suits(settings: RecRollSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        is_checked = form.has_parts and "verifier" in given and "generate" not in given
        return is_checked and is_left_to_the_default(settings, given)

    def request_options(self) -> dict[str, Any]:
        return {**super().request_options(), "ranks": WIDE_RANKS}

    async def write(self) -> Written:
        plan, state, run = self.state.get("plan"), self.state, self.run
        if not (plan and (found := plan.get("found"))):
            written = await super().write()
            return Written(**{**vars(written), "reply": stored(written.text)})
        whole, kept = (
            restored(run, found["reply"], found["finish_reason"]),
            trace_ids(state["trace"]),
        )
        text = Transcript(run.tokenizer, [*whole.context, *kept], max_tokens=0)
        replayed(text, whole.received[len(kept) :]).finish_reason = whole.finish_reason
        await write(
            run.unrecorded, text, round_label(state)
        )  # it has ended, so this only streams it
        if run.calls is not None:
            run.calls.extend(found["calls"])
        answer = await draw_answer(state, run, text)
        start = Start(is_constrained=bool(self.form.region(run, whole.text)))
        evidence = await run.call(evidence_of, run, whole.pieces, whole.probs, start)
        chance = evidence.get("confidence", self.form.probability(whole.probs, start))
        return Written(text, answer, found["tokens"], 0, chance, found["reply"], evidence)

    async def trace_back(self) -> Update:
        """Cuts the trace at the likeliest place for a repair, and keeps what is before it."""
        verdict, trace = self.state["current"]["verdict"], self.state["trace"]
        if "reply" not in self.state["current"] or not verdict or verdict["score"] == 1:
            return {"rollback_to": 0}
        if verdict["segment"] is not None:
            return {"rollback_to": verdict["segment"]}
        leads = await self.run.call(self._search(None).leads)
        trace, keep = self._cut(leads[0].ids if leads else [])
        plan = Plan(move="repair", keep=keep, token_ids=[], probs=[])
        return {"trace": trace, "rollback_to": keep, "plan": plan}

    async def feed_back(self, keep: int) -> Update:
        state, run = self.state, self.run
        if state["round"] >= self.settings.max_rounds:
            return {"history": [state["current"]]}
        # An object that was cut off has no verdict, and its forks would only be shorter.
        if "reply" not in state["current"] or not state["current"]["verdict"]:
            return await super().feed_back(keep)
        proposed = state.get("plan")
        search = self._search(None if proposed and proposed["keep"] == keep else self._span(keep))
        found, calls = await search.next_reply(), run.calls or []
        if not found:
            spent = state["current"]["generated_tokens"] + search.spent
            last: Round = {**state["current"], "generated_tokens": spent}
            return {"history": [last], "stop_reason": "exhausted"}
        trace, keep = self._cut(found.reply["token_ids"])
        plan = Plan(move=found.move, keep=keep, token_ids=[], probs=[])
        plan["found"] = {
            "reply": found.reply,
            "finish_reason": found.text.finish_reason or "length",
            "tokens": search.spent,
            "calls": calls,
        }
        note = found.reply["shown"] if found.move == "inform" else ""
        update = cut_back({**state, "trace": trace}, run.unrecorded, keep, note, 0)
        return {**update, "plan": plan}

    def _search(self, named: Span | None) -> Search:
        rounds: Sequence[Round] = self.state["history"]
        earlier = [Played(self.run, one, one["reply"]) for one in rounds if "reply" in one]
        current = self.state["current"]
        assert "reply" in current
        latest = Played(self.run, current, current["reply"], named)
        return Search(self.state, self.run, [*earlier, latest])

    def _span(self, index: int) -> Span | None:
        """Returns where a segment stands in the reply."""
        trace = self.state["trace"]
        start = len(trace_text([one for one in trace[:index] if not one["is_summary"]]))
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
        ends = [len(trace_ids(trace[:count])) for count in range(len(trace) + 1)]
        cuts = sorted({*ends, shared})
        return [
            TraceSegment(
                text="".join(text.pieces[start:end]),
                is_summary=False,
                token_ids=text.token_ids[start:end],
                probs=text.probs[start:end],
            )
            for start, end in pairwise(cuts)
        ], cuts.index(shared)

    @classmethod
    def vote(
        cls, task: Asked, rounds: Sequence[Round], rule: str | None, selector: Selector | None
    ) -> Vote:
        """Prefers the earliest of the best, as a forced change that gains nothing is worse."""
        if not (rule or selector) and (answered := [one for one in rounds if one["answer"]]):
            best = max(answered, key=score_of)
            rounds = rounds if score_of(best) == 1 else rounds[: rounds.index(best) + 1]
        return super().vote(task, rounds, rule, selector)

    def reasoning(self, winner: Round) -> str:
        return winner["kept_text"] * ("move" in winner) + winner["text"]
