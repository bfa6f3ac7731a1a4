"""The finish node: has the policy pick the winning round, and writes the output."""

from ..answers.conclusion import conclude
from ..runtime.state import Update
from ..selection.applying import applicable
from .policies import policy_of
from .state import RecRollState, add_rounds
from .strategies import RecRollRun
from .trace.rollback import apply_edits


async def finish(state: RecRollState, run: RecRollRun) -> Update:
    edits, policy = apply_edits(state, run), policy_of(state, run)
    rounds, task = add_rounds(state["history"], [edits.get("history", [])]), state["task"]
    selector = applicable(run.strategies.selector, run.settings, task)
    vote = await run.call(
        policy.vote, run.settings, policy.form, task["question"], rounds, selector
    )
    winner = rounds[vote.leader]
    shared = conclude(
        run,
        task,
        decoded_by="recroll",
        algorithm=policy.name,
        answer=winner["answer"] or policy.fallback(rounds, winner),
        confidence=vote.confidence,
        probability=selector and await run.call(selector._probability, vote),
        written=policy.reasoning(winner),
        is_cut_off=winner["finish_reason"] == "length",
        generated_tokens=sum(played["generated_tokens"] for played in rounds),
    )
    return {**shared, **edits, "rounds": rounds}
