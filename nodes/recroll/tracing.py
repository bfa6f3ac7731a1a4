"""The traceback node: has the attempt verified, and decides how many segments to keep."""

from bisect import bisect_right
from itertools import accumulate

from .. import thinking
from ..asking import LETTERS, label_probs
from ..checks import checked_integer
from ..state import Update
from ..valleys import geometric_mean, valleys
from ..verdict import read_verdict
from .attempt import view_attempt
from .room import trace_room
from .segments import trace_ids, trace_text
from .stack import limit_depth, limit_length
from .state import RecRollState, RoundVerdict
from .strategies import RecRollRun, Strategies
from .summary import opening_words, summary_room

_STEPS_HEADING = "\n\nMy steps began like this:"
_STEPS_QUESTION = "\nThe first step with a mistake is step"


async def traceback(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    update: Update = {}
    if strategies.verifier:
        verdict = read_verdict(await run.call(strategies.verifier, view_attempt(state, None)))
        if verdict.segment is not None:
            checked_integer(verdict.segment, 0, len(state["trace"]) - 1, "The verifier's segment")
        state = state.copy()
        state["current"] = {**state["current"], "verdict": RoundVerdict(**verdict._asdict())}
        update["current"] = state["current"]
    most = most_to_keep(state, run, strategies)
    if strategies.traceback:
        keep = checked_rollback(
            await run.call(strategies.traceback, view_attempt(state, None)), state
        )
    else:
        keep = await _built_in(state, run, strategies, most)
    return {**update, "rollback_to": min(keep, most)}


def checked_rollback(keep: object, state: RecRollState) -> int:
    return checked_integer(keep, 0, len(state["trace"]), "A traceback's number of segments to keep")


def most_to_keep(state: RecRollState, run: RecRollRun, strategies: Strategies) -> int:
    """Within the stack's depth, the window, and a thinking block, where the summary must go."""
    trace, task = state["trace"], state["task"]
    most = limit_depth(len(trace), state["stack"], run.settings.max_depth)
    room = trace_room(run, strategies, task, partial=True) - summary_room(run)
    most = limit_length(most, [len(segment["token_ids"]) for segment in trace], room)
    if task["thinking"] and (end := trace_text(trace).find(thinking.CLOSE)) >= 0:
        most = min(most, _segment_at(state, end))
    return most


async def _built_in(state: RecRollState, run: RecRollRun, strategies: Strategies, most: int) -> int:
    trace, settings = state["trace"], run.settings
    # What was kept before has already been chosen against, so look at this round's segments.
    first = state["stack"][-1]["position"] + 1 if state["stack"] else 0
    fresh = range(first, len(trace))
    match settings.traceback:
        case "last":
            return max(0, len(trace) - settings.rollback_segments)
        case "verifier":
            verdict = state["current"]["verdict"]
            return (verdict and verdict["segment"]) or 0
        case "sdlg":
            return await _most_important_token(state, run, strategies, most)
        case "model" if fresh:
            return await _first_wrong_step(state, run, fresh)
        case "valley" | "least_confident" if fresh:
            owners = [index for index in fresh for _ in trace[index]["probs"]]
            dips = valleys([p for index in fresh for p in trace[index]["probs"]], settings.delta)
            if settings.traceback == "valley" and dips:
                return owners[dips[0] - 1]
            return min(fresh, key=lambda index: geometric_mean(trace[index]["probs"]))
    return 0


async def _first_wrong_step(state: RecRollState, run: RecRollRun, fresh: range) -> int:
    """Lists the steps under letters, as many as fit, and reads the likeliest letter."""
    task, encode = state["task"], run.tokenizer.encode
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
    for stride in range(-(-len(fresh) // len(LETTERS)), len(fresh)):
        steps = fresh[::stride]
        asked = context + listing(steps) + question
        if len(asked) < run.tokenizer.context_window:
            probs = await label_probs(run, asked, LETTERS[: len(steps)])
            return steps[probs.index(max(probs))]
    return fresh[0]


async def _most_important_token(
    state: RecRollState, run: RecRollRun, strategies: Strategies, most: int
) -> int:
    """SDLG: the first token of the most important word whose position has not been tried."""
    tried = {played["rollback_to"] for played in state["history"]}
    words = await run.call(strategies.rank_words, trace_text(state["trace"]))
    ranked = [*(_segment_at(state, start) for start, _ in words), *range(most + 1)]
    return next((index for index in ranked if index <= most and index not in tried), 0)


def _segment_at(state: RecRollState, offset: int) -> int:
    return bisect_right(
        list(accumulate(len(segment["text"]) for segment in state["trace"])), offset
    )
