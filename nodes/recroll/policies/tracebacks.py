"""The rollback points that the `traceback` setting can name, for the paper's policy."""

from ...decoding import thinking
from ...decoding.probes import LETTERS, label_probs
from ...decoding.valleys import geometric_mean, valleys
from ..state import RecRollState
from ..strategies import RecRollRun
from ..trace.rollback import segment_at
from ..trace.segments import trace_ids, trace_text
from ..trace.summary import opening_words

_STEPS_HEADING = "\n\nMy steps began like this:"
_STEPS_QUESTION = "\nThe first step with a mistake is step"


async def built_in_traceback(state: RecRollState, run: RecRollRun, most: int) -> int:
    """Returns how many segments to keep. The caller lowers that to `most`."""
    trace, settings = state["trace"], run.settings
    fresh = _fresh(state)
    match settings.traceback:
        case "last":
            return max(0, len(trace) - settings.rollback_segments)
        case "verifier":
            verdict = state["current"]["verdict"]
            return (verdict and verdict["segment"]) or 0
        case "sdlg":
            return await _most_important_token(state, run, most)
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
    """Returns the indices of the segments after the last summary."""
    return range(state["stack"][-1]["position"] + 1 if state["stack"] else 0, len(state["trace"]))


async def _first_wrong_step(state: RecRollState, run: RecRollRun) -> int:
    asked, steps = step_question(state, run)
    if not steps:
        return _fresh(state)[0]
    probs = await label_probs(run, asked, LETTERS[: len(steps)])
    return steps[probs.index(max(probs))]


def step_question(state: RecRollState, run: RecRollRun) -> tuple[list[int], range]:
    """Returns a prompt that asks which step is the first wrong one, and the steps that it lists."""
    encode, fresh = run.tokenizer.encode, _fresh(state)
    written = trace_ids(state["trace"])
    context = [*run.task["token_ids"], *written, *thinking.closing(run, written)]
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


async def _most_important_token(state: RecRollState, run: RecRollRun, most: int) -> int:
    """Finds SDLG's position: the start of the most important word that has not been tried."""
    tried = {played["rollback_to"] for played in state["history"]}
    words = await run.call(run.strategies.rank_words, trace_text(state["trace"]))
    ranked = [*(segment_at(state, start) for start, _ in words), *range(most + 1)]
    return next((index for index in ranked if index <= most and index not in tried), 0)
