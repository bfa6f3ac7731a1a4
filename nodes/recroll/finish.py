"""The finish node: has the policy pick the winning round, and writes the output."""

from ..runtime.state import Update
from ..shared.output import conclude
from ..voting.selector.apply import applicable
from .policies import policy_of
from .state import RecRollState, Round, add_rounds
from .strategies import RecRollRun
from .trace.rollback import apply_edits
from .winner import own_text


async def finish(state: RecRollState, run: RecRollRun) -> Update:
    edits, policy = apply_edits(state, run), policy_of(state, run)
    rounds = add_rounds(state["history"], [edits.get("history", [])])
    selector = applicable(run.strategies.selector, run.settings, run.task)
    vote = await run.call(policy.vote, run.task, rounds, run.settings.final_answer, selector)
    winner = rounds[vote.leader]
    result = {
        "answer": winner["answer"] or policy.fallback(rounds, winner),
        "confidence": vote.confidence,
        "probability": selector and await run.call(selector._probability, vote),
        "reasoning": policy.reasoning(winner),
        "decoded_by": "recroll",
        "algorithm": policy.name,
    }
    generated = sum(played["generated_tokens"] for played in rounds)
    own = own_text(result["reasoning"], winner, rounds)
    is_whole = rounds[0]["finish_reason"] == "stop" and 0 in vote.backers
    output = await conclude(run, result, winner, generated, [own, *[rounds[0]["text"]] * is_whole])
    return {**output, **edits, "rounds": [_without_reply(played) for played in rounds]}


def _without_reply(played: Round) -> Round:
    played = played.copy()
    played.pop("reply", None)
    return played
