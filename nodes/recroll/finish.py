"""The finish node: holds the vote among the rounds, and writes the output."""

from collections.abc import Sequence
from operator import mul

from langgraph.types import Overwrite

from ..formats import format_of
from ..runtime.state import Update
from ..shared.output import conclude
from ..voting.candidate import Candidate, Record, is_a_repeat
from ..voting.results import chances, shares, were_executed
from ..voting.selector.model import Selector, applicable
from ..voting.tally import tally
from ..voting.vote import Vote, decide
from .policies import policy_of
from .state import RecRollState, Round, add_rounds, score_of
from .strategies import RecRollRun
from .support import as_candidates, support
from .trace import apply_edits


async def finish(state: RecRollState, run: RecRollRun) -> Update:
    edits, policy = apply_edits(state, run), policy_of(state, run)
    rounds = add_rounds(state["history"], [edits.get("history", [])])
    selector = applicable(run.strategies.selector, run.settings, run.task)
    rule = run.settings.final_answer
    vote = await run.call(choose_round, policy.name, run.task, rounds, rule, selector)
    if run.strategies.execute:
        run.strategies.execute.forget(run.task["question"])
    winner = rounds[vote.leader]
    result = {
        "answer": winner["answer"] or policy.fallback(rounds, winner),
        "reasoning": policy.reasoning(winner),
        "decoded_by": "recroll",
        "algorithm": policy.name,
    }
    generated = sum(played["generated_tokens"] for played in rounds)
    texts = [own_text(result["reasoning"], winner, vote.candidates)]
    if rounds[0]["finish_reason"] == "stop" and 0 in vote.backers:
        texts.append(rounds[0]["text"])
    output = await conclude(run, vote, result, generated, texts)
    rounds = [{key: value for key, value in one.items() if key != "reply"} for one in rounds]
    for played, candidate in zip(rounds, vote.candidates, strict=False):
        played.update(weight=candidate.weight, cluster=candidate.key)
    # The rounds now hold every token, so the working copies go.
    cleared = {"history": Overwrite([]), "current": None, "trace": [], "plan": None}
    return {**output, **edits, "rounds": rounds, **cleared}


def choose_round(
    policy: str, task: Record, rounds: Sequence[Round], rule: str | None, selector: Selector | None
) -> Vote:
    """Votes among the rounds that the verifier scored highest, by the selector or by `rule`.

    `rule` is the setting `final_answer`, and `task` may be a stored output with its `question`.
    """
    if were_executed(rounds):
        return _vote_on_results(policy, task, rounds, rule, selector)
    answered = [index for index, played in enumerate(rounds) if played["answer"]]
    score = max((score_of(rounds[index]) for index in answered), default=0.0)
    best = [index for index in answered if score_of(rounds[index]) == score]
    if policy == "repairing" and best and score < 1 and not (rule or selector):
        # A forced change that gains nothing is worse than what it changed.
        rounds, best = rounds[: best[0] + 1], best[:1]
    rule = rule or ("supported" if policy == "adaptive" else "last")
    is_whole = policy in ("whole", "repairing")  # each round is an answer with no reasoning
    is_supported = rule == "supported" and not is_whole

    learnt = selector and selector._weigh(task["question"], rounds)
    weights = learnt or (support(rounds) if is_supported else [1.0] * len(rounds))
    weights = [0.0 if is_a_repeat(r, rounds) else w for r, w in zip(rounds, weights, strict=True)]
    candidates = as_candidates(format_of(task), rounds, weights)
    if not best or (rule == "last" and not learnt):
        leader = max(best, default=len(rounds) - 1)
    else:  # by support, a tie goes to the model's first answer, and otherwise to its latest
        winner = tally(candidates, best if is_supported else reversed(best))[0]
        # If the first round gave that answer, its text stands: later ones have a forced start.
        is_first = is_supported and 0 in winner.members and rounds[0]["finish_reason"] == "stop"
        leader = 0 if is_first and not learnt else winner.leader
    share = "share_of_best" if is_supported and rounds[leader]["verdict"] else "share"
    return decide(task["question"], candidates, leader, "own" if is_whole else share)


def _vote_on_results(
    policy: str, task: Record, rounds: Sequence[Round], rule: str | None, selector: Selector | None
) -> Vote:
    """Votes on what the rounds' code did. If none of it counts, the first code stands."""
    is_drawn = policy != "executing" or rule == "consensus"
    own = [float("execution" in one) for one in rounds] if is_drawn else chances(rounds)
    weights = shares((selector and selector._weigh(task["question"], rounds)) or own)
    scores = [one["verdict"]["score"] if one["verdict"] else 1.0 for one in rounds]
    candidates = as_candidates(format_of(task), rounds, list(map(mul, weights, scores)))
    if not (ranking := tally(candidates)):
        leader = next(index for index, played in enumerate(rounds) if played["answer"])
    elif rule == "last":
        leader = max(max(one.best_checked) for one in ranking if one.verdict == ranking[0].verdict)
    else:
        leader = ranking[0].best_checked[0]
    return decide(task["question"], candidates, leader, "weight")


def own_text(reasoning: str, winner: Record, candidates: Sequence[Candidate]) -> str:
    """Returns the reasoning, or only the winner's text if a summary of ours is part of it."""
    summaries = filter(None, (one.record.get("summary") for one in candidates))
    return winner["text"] if any(one in winner["kept_text"] for one in summaries) else reasoning
