"""The nodes that open and close the loop: prepare and finish."""

from collections.abc import Sequence

from langgraph.types import Overwrite

from ..answers.equivalence import same_answer
from ..conversation import conclude
from ..state import FORMAT_VERSION, Task, Update
from ..task import read_task
from .rollback import apply_edits
from .room import round_room
from .state import RecRollState, Round, add_rounds
from .strategies import RecRollRun, Strategies, criteria_names, feedback_name
from .summary import summary_room


async def prepare(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    _check_strategies(run, strategies)

    def room(task: Task) -> int:
        return summary_room(run) + round_room(run, strategies, task, partial=False)

    return {
        "task": await read_task(state, run, room, "max_new_tokens or max_summary_tokens"),
        "round": 0,
        "summary": None,
        "trace": [],
        "stack": [],
        "history": Overwrite([]),
        "rounds": [],
        "stop_reason": None,
        "format_version": FORMAT_VERSION,
    }


async def finish(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    """Returns the best candidate answer, or else the last summary."""
    edits = apply_edits(state, run, strategies)
    rounds = add_rounds(state["history"], [edits.get("history", [])])
    chosen = await run.call(_choose, rounds, run.settings.final_answer)
    last_summary = next((r["summary"] for r in reversed(rounds) if r["summary"]), "")
    shared = conclude(
        state["task"],
        run.settings,
        answer=chosen["answer"] or last_summary,
        confidence=_agreeing(chosen["answer"], rounds) / len(rounds),
        reasoning=chosen["kept_text"] + chosen["text"],
        generated_tokens=sum(played["generated_tokens"] for played in rounds),
    )
    return {**shared, **edits, "rounds": rounds}


def _check_strategies(run: RecRollRun, strategies: Strategies) -> None:
    settings, criteria = run.settings, criteria_names(run.settings, strategies)
    uses_verifier = {
        "traceback": settings.traceback == "verifier" and not strategies.traceback,
        "criteria": "verified" in criteria,
        "feedback": feedback_name(settings) == "verifier" and not strategies.feedback,
    }
    for stage, is_used in uses_verifier.items():
        if is_used and not strategies.verifier:
            raise ValueError(f"The {stage} setting needs a verifier: pass verifier=.")
    if ("vote" in criteria or settings.generate_context) and not strategies.generate:
        raise ValueError("The criterion vote and generate_context need a graph: pass generate=.")


def _choose(rounds: Sequence[Round], rule: str) -> Round:
    """The later round wins a tie."""

    def score(played: Round) -> float:
        return played["verdict"]["score"] if played["verdict"] else 0.0

    candidates = [played for played in reversed(rounds) if played["answer"]] or [rounds[-1]]
    best_score = max(map(score, candidates))
    best = [played for played in candidates if score(played) == best_score]
    if rule == "last":
        return best[0]
    votes = {answer: _agreeing(answer, best) for answer in {played["answer"] for played in best}}
    return max(best, key=lambda played: votes[played["answer"]])


def _agreeing(answer: str, rounds: Sequence[Round]) -> int:
    return sum(same_answer(answer, r["answer"]) for r in rounds if answer and r["answer"])
