"""Words each node's headline. A function is named after its node."""

from ..runtime.headline import counted, of_output, of_task, quoted
from ..runtime.state import Update
from .state import RecRollState


def prepare(state: RecRollState, update: Update) -> str:
    return f"{of_task(update['task'])}. The policy is {update['task']['algorithm']}"


def generate(state: RecRollState, update: Update) -> str:
    played = update["current"]
    end = "is cut off" if played["finish_reason"] == "length" else "ends"
    said = f"says {quoted(played['answer'])}" if played["answer"] else "has no answer"
    tokens = counted(len(played["probs"]), "token")
    return f"Round {played['round']} {end} after {tokens}, and {said}"


def traceback(state: RecRollState, update: Update) -> str:
    after = {**state, **update}
    kept = f"would keep {after['rollback_to']} of {counted(len(after['trace']), 'segment')}"
    if not (verdict := after["current"]["verdict"]):
        return f"A rollback {kept}"
    message = f" ({quoted(verdict['message'])})" * bool(verdict["message"])
    return f"The verifier gives {verdict['score']:.2g}{message}; a rollback {kept}"


def criteria(state: RecRollState, update: Update) -> str:
    if reason := update["stop_reason"]:
        return f"The run stops after round {state['round']}: {reason}"
    return f"Round {state['round']} meets no criterion for stopping"


def feedback(state: RecRollState, update: Update) -> str:
    if reason := update["stop_reason"]:
        return f"The run stops after round {state['round']}: {reason}"
    move = f" ({plan['move']})" if (plan := update.get("plan")) else ""
    added = f", and reads {quoted(update['summary'])}" if update["summary"] else ""
    kept = counted(update["rollback_to"], "segment")
    return f"Round {state['round'] + 1}{move} keeps {kept}{added}"


def finish(state: RecRollState, update: Update) -> str:
    return f"{of_output(update)}, after {counted(len(update['rounds']), 'round')}"
