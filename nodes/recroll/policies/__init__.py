"""RecRoll's policies. `prepare` chooses one, and the other nodes only call it."""

from collections.abc import Collection, Mapping
from typing import Any

from ...formats import format_of
from ...runtime.arguments import stages_given
from ..settings import RecRollSettings
from ..state import RecRollState
from ..strategies import RecRollRun, has_own_feedback
from .adaptive.policy import Adaptive
from .base import Policy
from .paper import Summarising
from .repair.policy import Repairing
from .whole import Whole

POLICIES: list[type[Policy]] = [Repairing, Whole, Adaptive, Summarising]
"""A run takes the first that suits it. The last suits every run."""

_FIRST_ADAPTIVE_FORMAT = 4


def policy_for(
    record: Mapping[str, Any], settings: RecRollSettings, given: Collection[str]
) -> type[Policy]:
    """Returns the policy that a task or an output names, or else the first that suits it."""
    if name := record.get("algorithm"):
        return {policy.name: policy for policy in POLICIES}[name]
    return next(policy for policy in POLICIES if policy.suits(settings, format_of(record), given))


def policy_of(state: RecRollState, run: RecRollRun) -> Policy:
    given = stages_given(run.strategies)
    # Naming a stage overrules the stored policy, which a resumed run would otherwise keep.
    is_named = (
        run.settings.traceback or "traceback" in given or has_own_feedback(run.settings, given)
    )
    policy = policy_for(
        {**run.task, "algorithm": None} if is_named else run.task, run.settings, given
    )
    if policy is Adaptive and state["format_version"] < _FIRST_ADAPTIVE_FORMAT:
        policy = Summarising  # the default when that checkpoint was written
    return policy(state, run)
