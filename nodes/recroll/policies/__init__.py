"""RecRoll's policies: the paper's, whose steps are in the nodes, and those that depart from it."""

from collections.abc import Collection, Mapping
from typing import Any

from ...formats import format_of
from ...runtime.checks import stages_given
from ..settings import RecRollSettings
from ..state import RecRollState
from ..strategies import RecRollRun, has_own_feedback
from .adaptive import AdaptivePolicy
from .base import Policy
from .executing import ExecutingPolicy
from .repair import RepairPolicy
from .whole import WholePolicy

POLICIES: list[type[Policy]] = [ExecutingPolicy, RepairPolicy, WholePolicy, AdaptivePolicy, Policy]
"""A run takes the first that suits it. The last suits every run."""


def policy_for(
    record: Mapping[str, Any], settings: RecRollSettings, given: Collection[str]
) -> type[Policy]:
    """Returns the policy that a task or an output names, or else the first that suits it."""
    if "parts" in record:  # no one prompt holds the document, so nothing can be repaired
        return WholePolicy
    if name := record.get("algorithm"):
        return {policy.name: policy for policy in POLICIES}[name]
    return next(policy for policy in POLICIES if policy.suits(settings, format_of(record), given))


def policy_of(state: RecRollState, run: RecRollRun) -> Policy:
    settings, given = run.settings, stages_given(run.strategies)
    # Naming a stage overrules the stored policy, which a resumed run would otherwise keep.
    is_named = settings.traceback or "traceback" in given or has_own_feedback(settings, given)
    task = {**run.task, "algorithm": None} if is_named else run.task
    return policy_for(task, settings, given)(state, run)
