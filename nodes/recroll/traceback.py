"""The traceback node: has the attempt verified, and decides how many segments to keep."""

from ..answers.formats import format_of
from ..answers.verdict import read_verdict
from ..decoding import thinking
from ..decoding.asking import LETTERS, label_probs
from ..decoding.valleys import geometric_mean, valleys
from ..runtime.checks import checked_integer
from ..runtime.state import Update
from .adaptive.moves import choose_move
from .attempt import view_attempt
from .state import RecRollState, RoundVerdict, with_calls
from .strategies import RecRollRun, Strategies, is_adaptive
from .trace.rollback import checked_rollback, most_to_keep, segment_at
from .trace.segments import trace_ids, trace_text
from .trace.summary import opening_words

_STEPS_HEADING = "\n\nMy steps began like this:"
_STEPS_QUESTION = "\nThe first step with a mistake is step"


async def traceback(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    # A call or an object that was cut off is nothing to verify.
    if strategies.verifier and (
        state["current"]["answer"] or not format_of(state["task"]).must_be_whole
    ):
        verdict = read_verdict(await run.call(strategies.verifier, view_attempt(state, None)))
        if verdict.segment is not None:
            checked_integer(verdict.segment, 0, len(state["trace"]) - 1, "The verifier's segment")
        state = state.copy()
        state["current"] = {**state["current"], "verdict": RoundVerdict(**verdict._asdict())}
    if is_adaptive(run, strategies, state["task"]):
        plan = await choose_move(state, run, strategies)
        current = with_calls(state["current"], run.calls)
        return {"current": current, "rollback_to": plan["keep"], "plan": plan}
    most = most_to_keep(state, run, strategies)
    if strategies.traceback:
        keep = checked_rollback(
            await run.call(strategies.traceback, view_attempt(state, None)), state
        )
    else:
        keep = await _built_in(state, run, strategies, most)
    changed = {"current": with_calls(state["current"], run.calls)}
    return {**(changed if strategies.verifier or run.calls else {}), "rollback_to": min(keep, most)}


async def _built_in(state: RecRollState, run: RecRollRun, strategies: Strategies, most: int) -> int:
    trace, settings = state["trace"], run.settings
    fresh = _fresh(state)
    match settings.traceback:
        case "last":
            return max(0, len(trace) - settings.rollback_segments)
        case "verifier":
            verdict = state["current"]["verdict"]
            return (verdict and verdict["segment"]) or 0
        case "sdlg":
            return await _most_important_token(state, run, strategies, most)
        case "model" if fresh:
            return await _first_wrong_step(state, run)
        case "valley" | "least_confident" if fresh:
            owners = [index for index in fresh for _ in trace[index]["probs"]]
            dips = valleys([p for index in fresh for p in trace[index]["probs"]], settings.delta)
            if settings.traceback == "valley" and dips:
                return owners[dips[0] - 1]
            return min(fresh, key=lambda index: geometric_mean(trace[index]["probs"]))
    return 0


def _fresh(state: RecRollState) -> range:
    """Returns this round's segments. What was kept before has already been chosen against."""
    return range(state["stack"][-1]["position"] + 1 if state["stack"] else 0, len(state["trace"]))


async def _first_wrong_step(state: RecRollState, run: RecRollRun) -> int:
    asked, steps = step_question(state, run)
    if not steps:
        return _fresh(state)[0]
    probs = await label_probs(run, asked, LETTERS[: len(steps)])
    return steps[probs.index(max(probs))]


def step_question(state: RecRollState, run: RecRollRun) -> tuple[list[int], range]:
    """Asks for the first wrong step, of those that it lists under letters: as many as fit."""
    task, encode, fresh = state["task"], run.tokenizer.encode, _fresh(state)
    written = trace_ids(state["trace"])
    context = [*task["token_ids"], *written, *thinking.closing(run, task, written)]
    context += encode(_STEPS_HEADING)
    question = encode(_STEPS_QUESTION)

    def listing(steps: range) -> list[int]:
        lines = (
            f"\n{letter}. {opening_words(run, state['trace'][step : step + steps.step])}"
            for letter, step in zip(LETTERS, steps, strict=False)
        )
        return encode("".join(lines))

    # Too many steps are listed in equal runs of several.
    for stride in range(max(1, -(-len(fresh) // len(LETTERS))), len(fresh)):
        steps = fresh[::stride]
        asked = context + listing(steps) + question
        if len(asked) < run.tokenizer.context_window:
            return asked, steps
    return [], range(0)


async def _most_important_token(
    state: RecRollState, run: RecRollRun, strategies: Strategies, most: int
) -> int:
    """Finds SDLG's position: the start of the most important word that has not been tried."""
    tried = {played["rollback_to"] for played in state["history"]}
    words = await run.call(strategies.rank_words, trace_text(state["trace"]))
    ranked = [*(segment_at(state, start) for start, _ in words), *range(most + 1)]
    return next((index for index in ranked if index <= most and index not in tried), 0)
