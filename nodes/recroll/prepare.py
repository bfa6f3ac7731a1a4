"""The prepare node: reads the input, chooses the policy, and clears the last run's state."""

from langgraph.types import Overwrite

from ..runtime.checks import stages_given
from ..runtime.state import FORMAT_VERSION, Update
from ..shared.task import read_task
from .policies import policy_for
from .state import RecRollState
from .strategies import RecRollRun, criteria_names, feedback_name, has_own_feedback
from .summary import summary_room
from .trace import round_room


async def prepare(state: RecRollState, run: RecRollRun) -> Update:
    _check_strategies(run)
    run = await read_task(state, run, _room_needed, "max_new_tokens or max_summary_tokens")
    policy = policy_for(run.task, run.settings, stages_given(run.strategies))
    return {
        "task": {**run.task, "algorithm": policy.name},
        "round": 0,
        "summary": None,
        "plan": None,
        "trace": [],
        "stack": [],
        "history": Overwrite([]),
        "rounds": [],
        "stop_reason": None,
        "format_version": FORMAT_VERSION,
    }


def _room_needed(run: RecRollRun) -> int:
    return summary_room(run) + round_room(run, partial=False)


def _check_strategies(run: RecRollRun) -> None:
    settings, criteria, given = run.settings, criteria_names(run), stages_given(run.strategies)
    uses_verifier = {
        "traceback": settings.traceback == "verifier" and "traceback" not in given,
        "criteria": "verified" in criteria,
        "feedback": feedback_name(settings) == "verifier" and "feedback" not in given,
    }
    for stage, is_used in uses_verifier.items():
        if is_used and "verifier" not in given:
            raise ValueError(f"The {stage} setting needs a verifier: pass verifier=.")
    if settings.traceback == "adaptive" and has_own_feedback(settings, given):
        raise ValueError("The traceback adaptive gives its own feedback. Leave out one of the two.")
    if ("vote" in criteria or settings.generate_context) and not run.strategies.generate:
        raise ValueError("The criterion vote and generate_context need a graph: pass generate=.")
