"""The traceback node: has the attempt verified, and chooses how many of its segments to keep."""

from ..decoding import thinking
from ..decoding.score import LETTERS, label_probs
from ..decoding.transcript import Transcript
from ..decoding.valleys import geometric_mean, valleys
from ..formats import format_of
from ..formats.answer_forks import meaning_of
from ..runtime.checks import checked_integer
from ..runtime.state import Execution, Update
from ..runtime.verdict import Verdict, read_verdict
from ..text import english
from .attempt import view_attempt
from .policies import policy_of
from .policies.repair_ranking import restored
from .state import RecRollState, RoundVerdict, tokens_in, trace_ids, trace_text, with_calls
from .strategies import RecRollRun
from .summary import opening_words
from .trace import checked_rollback, segment_at


async def traceback(state: RecRollState, run: RecRollRun) -> Update:
    if execution := await _execution(state, run):
        state = {**state, "current": {**state["current"], "execution": execution}}
    if verdict := await _verdict(state, run):
        state = {**state, "current": {**state["current"], "verdict": verdict}}
    if "given" in state["current"]:  # a fork by hand is the last round
        return {"current": state["current"], "rollback_to": 0}
    policy = policy_of(state, run)
    if not (update := await policy.trace_back()):
        most = policy.most_to_keep()
        update = Update(rollback_to=min(await _rollback_point(state, run, most), most))
    # An unchanged round is not written again, as each write is stored in the checkpoint.
    if verdict or execution or run.calls:
        update["current"] = with_calls(state["current"], run.calls)
    return update


async def _execution(state: RecRollState, run: RecRollRun) -> Execution | None:
    current = state["current"]
    if not ((executor := run.strategies.execute) and current["answer"]):
        return None
    if "reply" in current:
        text = restored(run, current["reply"], current["finish_reason"])
    else:
        tokens = tokens_in(state["trace"][_fresh(state).start :])
        text = Transcript.finished(run.tokenizer, run.task["token_ids"], tokens)
    meaning = await run.call(meaning_of, run, text.pieces, text.probs_with_end)
    return await executor.execution(run, current["answer"], meaning, state["history"])


async def _verdict(state: RecRollState, run: RecRollRun) -> RoundVerdict | None:
    answer, form = state["current"]["answer"], format_of(run.task)
    if error := state["current"].get("execution", {}).get("error"):
        return RoundVerdict(**Verdict(0.0, error)._asdict())
    # A call or an object that was cut off is nothing to verify.
    if not (verifier := run.strategies.verifier) or (form.must_be_whole and not answer):
        return None
    # Reasoning can be checked before it has an answer. Blank code would pass many a check.
    verdict = Verdict(0.0)
    if answer or form.follows_reasoning:
        verdict = read_verdict(await run.call(verifier, view_attempt(state, None)))
    if verdict.segment is not None:
        checked_integer(verdict.segment, 0, len(state["trace"]) - 1, "The verifier's segment")
    return RoundVerdict(**verdict._asdict())


async def _rollback_point(state: RecRollState, run: RecRollRun, most: int) -> int:
    """Returns how many segments the `traceback` function or setting keeps. It may exceed `most`."""
    if function := run.strategies.traceback:
        return checked_rollback(await run.call(function, view_attempt(state, None)), state)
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
    context += encode(english.STEPS_HEADING)
    question = encode(english.STEPS_QUESTION)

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
