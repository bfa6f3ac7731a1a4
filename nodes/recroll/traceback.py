"""The traceback node: has the attempt verified, and the policy choose how much of it to keep."""

from ..formats import format_of
from ..runtime.checks import checked_integer
from ..runtime.state import Update
from ..runtime.verdict import Verdict, read_verdict
from .attempt import view_attempt
from .policies import policy_of
from .state import RecRollState, RoundVerdict, with_calls
from .strategies import RecRollRun


async def traceback(state: RecRollState, run: RecRollRun) -> Update:
    current, form = state["current"], format_of(run.task)
    # A call or an object that was cut off is nothing to verify.
    if (verifier := run.strategies.verifier) and (current["answer"] or not form.must_be_whole):
        # Reasoning can be checked before it has an answer. Blank code would pass many a check.
        verdict = Verdict(0.0)
        if current["answer"] or form.follows_reasoning:
            verdict = read_verdict(await run.call(verifier, view_attempt(state, None)))
        if verdict.segment is not None:
            checked_integer(verdict.segment, 0, len(state["trace"]) - 1, "The verifier's segment")
        current = current.copy()
        current["verdict"] = RoundVerdict(**verdict._asdict())
    update = await policy_of({**state, "current": current}, run).trace_back()
    has_changed = current is not state["current"] or run.calls
    return {"current": with_calls(current, run.calls), **update} if has_changed else update
