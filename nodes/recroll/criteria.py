"""The criteria node: decides whether the run ends here."""

from ..formats import format_of
from ..runtime.state import Update
from ..voting.self_check import probability_right
from ..voting.tally import agreeing
from .attempt import view_attempt
from .policies import policy_of
from .state import RecRollState, Round, trace_ids, with_calls
from .strategies import RecRollRun, criteria_names


async def criteria(state: RecRollState, run: RecRollRun) -> Update:
    if "given" in state["current"]:
        return {"stop_reason": "forked", "history": [state["current"]]}
    names, keep = criteria_names(run), state["rollback_to"]
    if run.settings.criteria is None and not (names or run.strategies.criteria):
        names = policy_of(state, run).unchecked_criteria
    current: Round = {**state["current"], "rollback_to": keep}
    if "confident" in names:
        written = trace_ids(state["trace"])
        current["self_check"] = await probability_right(run, written, current["answer"])
    current = with_calls(current, run.calls)

    tests = [
        (name, await run.call(_holds, name, current, state, run))
        for name in names
        if name != "budget"
    ]
    for function in run.strategies.criteria:
        tests.append(("criteria", bool(await run.call(function, view_attempt(state, keep)))))
    met = [name for name, holds in tests if holds]
    if run.settings.require_all and len(met) < len(tests):
        met = []
    if "budget" in names and _holds("budget", current, state, run):
        met.append("budget")
    if "parts" in run.task:  # reading them again would give the same
        met.append("exhausted")
    if met:
        # A verifier may pass reasoning that has no answer, but what is returned is then unchecked.
        is_unchecked = met[0] == "verified" and not current["answer"]
        return {"stop_reason": "criteria" if is_unchecked else met[0], "history": [current]}
    return {"stop_reason": None, "current": current}


def _holds(name: str, current: Round, state: RecRollState, run: RecRollRun) -> bool:
    settings, rounds = run.settings, [*state["history"], current]
    form, answer = format_of(run.task), current["answer"]
    match name:
        case "answered":
            return bool(answer)
        case "verified":
            return current["verdict"] is not None and current["verdict"]["score"] == 1
        case "settled":
            return policy_of(state, run).is_settled(rounds)
        case "stable":
            last = dict(enumerate(played["answer"] for played in rounds[-settings.stable_rounds :]))
            return len(agreeing(answer, last, form.same)) == settings.stable_rounds
        case "budget":
            return sum(played["generated_tokens"] for played in rounds) >= settings.token_budget
    confidence = current["self_check" if name == "confident" else "vote_confidence"]
    return bool(answer) and (confidence or 0.0) >= settings.min_confidence
