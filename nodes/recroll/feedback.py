"""The feedback node: replaces the trace after `rollback_to`, by the policy or with `summary`."""

from ..runtime.events import RollbackEvent
from ..runtime.state import Update
from .policies import policy_of
from .state import RecRollState
from .strategies import RecRollRun
from .trace.rollback import checked_rollback, roll_back
from .trace.segments import trace_text


async def feedback(state: RecRollState, run: RecRollRun) -> Update:
    policy, number = policy_of(state, run), state["round"]
    # Checked again, since a person or a user's node may have set it.
    keep = checked_rollback(state["rollback_to"], state)
    if state["summary"] is None:
        update = await policy.feed_back(keep)
    else:
        keep = min(keep, policy.most_to_keep())
        update = roll_back(state, run, keep, state["summary"])
    if "trace" in update:
        run.emit(
            RollbackEvent(
                type="rollback",
                round=number,
                rollback_to=update["rollback_to"],
                removed=trace_text(state["trace"])[update["history"][0]["kept_characters"] :],
                summary=update["summary"],
                depth=len(update["stack"]),
            )
        )
    return {"stop_reason": "max_rounds" if number >= run.settings.max_rounds else None, **update}
