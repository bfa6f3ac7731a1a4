"""Chooses how the next round begins, and makes that move.

| Move | When | The next round starts from |
|---|---|---|
| continue | The work is unfinished | All of it |
| summarise | The same, and it has outgrown its room | A summary of it, and its last lines |
| repair | The verifier rejects a part that the model doubted | Another token there |
| inform | The verifier has said something new | All of its findings |
| restart | Otherwise | The prompt, and an opening that is untried |
"""

from dataclasses import replace
from itertools import chain, pairwise

from ....llm_backends.protocol import Token, is_partial
from ...runtime.settings import changed
from ..settings import RecRollSettings
from ..state import Move, Plan, RecRollState, Round
from ..strategies import RecRollRun, Strategies
from ..trace.rollback import most_that_fits
from ..trace.segments import trace_ids, trace_text
from .attempts import attempts
from .findings import findings
from .forks import Fork, key_words, new_fork, new_opening

# It is no longer than the usual template, for which room is kept.
_PROGRESS_TEMPLATE = "My work so far: {summary}\n\nNow back to where I was.\n\n"
_MOST_VAIN_REPAIRS = 2
_LOOP_TOKENS, _LOOP_TURNS = 32, 3
_RAMBLING_RATIO = 2


async def choose_move(state: RecRollState, run: RecRollRun, strategies: Strategies) -> Plan:
    """Decides what to keep of the trace. Only a repair asks the model anything."""
    trace, rounds = state["trace"], [*state["history"], state["current"]]
    most = most_that_fits(state, run, strategies)
    is_unfinished = _is_unfinished(state)
    if state["round"] < run.settings.max_rounds and _is_worth_repairing(rounds):
        for index, words in _suspects(state, is_unfinished=is_unfinished):
            if index <= most and (fork := await new_fork(state, run, index, words)):
                return _plan("repair", index, fork)
    if is_unfinished:
        fits = most == len(trace) and _may_grow(state, run)
        if fits:
            return _plan("continue", len(trace))
        return _plan("summarise", 0, _last_lines(state, run))
    return _plan("inform" if _has_news(rounds) else "restart", 0)


async def complete(state: RecRollState, run: RecRollRun) -> Plan:
    """Gives a restart its opening. If `rollback_to` was edited, the new start is made there."""
    plan, keep = state["plan"], state["rollback_to"]
    if plan and plan["keep"] == keep and plan["move"] != "restart":
        return plan
    if not keep:
        return _plan("restart", 0, await new_opening(state, run))
    if keep == len(state["trace"]):
        return _plan("continue", keep)
    is_summary = state["trace"][keep]["is_summary"]
    return _plan("repair", keep, [] if is_summary else await new_fork(state, run, keep, None))


def with_template(run: RecRollRun, move: Move) -> RecRollRun:
    """Has a summary of progress lead onward, unless the user has chosen a `summary_template`."""
    usual = RecRollSettings.model_fields["summary_template"].default
    if move != "summarise" or run.settings.summary_template != usual:
        return run
    return replace(run, settings=changed(run.settings, {"summary_template": _PROGRESS_TEMPLATE}))


def _plan(move: Move, keep: int, fork: Fork | None = None) -> Plan:
    ids, probs = [token.id for token in fork or []], [token.prob for token in fork or []]
    return Plan(move=move, keep=keep, token_ids=ids, probs=probs)


def _last_lines(state: RecRollState, run: RecRollRun) -> Fork:
    """Returns the trace's end, of half a round at most, so that the work resumes in mid-step."""
    own = [segment for segment in state["trace"] if not segment["is_summary"]]
    probs = [prob for segment in own for prob in segment["probs"]]
    tokens = [Token(*pair, 0.0) for pair in zip(trace_ids(own), probs, strict=True)]
    tokens = tokens[max(0, len(tokens) - run.settings.max_new_tokens // 2) :]
    pieces = [run.tokenizer.decode([token.id]) for token in tokens]
    lines = (i + 1 for i, piece in enumerate(pieces[: len(pieces) // 2]) if piece.endswith("\n"))
    characters = (i for i, token in enumerate(tokens) if not is_partial(token.id, run.tokenizer))
    return tokens[next(chain(lines, characters), len(tokens)) :]


def _is_unfinished(state: RecRollState) -> bool:
    """Tells whether the budget cut off work that is likely to end.

    A text that repeats itself is not, nor one that is far longer than those that did end.
    """
    if state["current"]["finish_reason"] != "length":
        return False
    *earlier, latest = attempts([*state["history"], state["current"]])
    ended = [len(attempt.text) for attempt in earlier if attempt.last["finish_reason"] == "stop"]
    rambles = bool(ended) and len(latest.text) > _RAMBLING_RATIO * max(ended)
    return not (rambles or _loops(state))


def _loops(state: RecRollState) -> bool:
    """Tells whether the trace ends in a passage that it has had twice before.

    A thought restates its lists and grids as it works, so there the text between must repeat too.
    """
    ids = trace_ids(state["trace"])
    end = ids[-_LOOP_TOKENS:]
    starts = [start for start in range(len(ids)) if ids[start : start + _LOOP_TOKENS] == end]
    if len(starts) < _LOOP_TURNS:
        return False
    turns = {tuple(ids[start:stop]) for start, stop in pairwise(starts[-_LOOP_TURNS:])}
    return len(turns) == 1 or not state["task"]["thinking"]


def _may_grow(state: RecRollState, run: RecRollRun) -> bool:
    """Tells whether the trace may take another round of work, if the window has room for it.

    It holds `max_depth` rounds. A summary loses much of a thought, so that limit applies to one
    only if the user has set it, and never to the reply that follows.
    """
    settings, trace = run.settings, state["trace"]
    if state["task"]["thinking"]:
        is_replying = run.chat.close_thinking in trace_text(trace)
        if is_replying or "max_depth" not in settings.model_fields_set:
            return True
    work = trace_ids([segment for segment in trace if not segment["is_summary"]])
    return len(work) <= (settings.max_depth - 1) * settings.max_new_tokens


def _suspects(state: RecRollState, *, is_unfinished: bool) -> list[tuple[int, set[str] | None]]:
    """Lists the segments that a repair may change, each with the words that it may change."""
    verdict, answer, trace = state["current"]["verdict"], state["current"]["answer"], state["trace"]
    if not verdict or verdict["score"] == 1:
        return []
    if (named := verdict["segment"]) is not None:
        quoted = key_words(trace[named]["text"], verdict["message"])
        return [] if trace[named]["is_summary"] else [(named, quoted), (named, None)]
    # The answer to unfinished work is a guess, and its failure faults no step.
    if is_unfinished:
        return []
    words = key_words(answer, verdict["message"])
    if not (words or findings([state["current"]])):
        words = key_words(answer)
    return [(index, words) for index, one in enumerate(trace) if words and not one["is_summary"]]


def _is_worth_repairing(rounds: list[Round]) -> bool:
    """Not after two repairs that did not raise the score, nor after findings that did not."""
    *earlier, latest = rounds
    if latest.get("move") == "inform":
        return _score(latest) > max(map(_score, earlier))
    before, *last = rounds[-_MOST_VAIN_REPAIRS - 1 :]
    return len(last) < _MOST_VAIN_REPAIRS or any(
        played.get("move") != "repair" or _score(played) > _score(before) for played in last
    )


def _score(played: Round) -> float:
    return played["verdict"]["score"] if played["verdict"] else 0.0


def _has_news(rounds: list[Round]) -> bool:
    """Tells whether there are findings to show. Such starts take turns with restarts.

    A small model often copies an answer from the very message that rejects it.
    """
    starts = [i for i, played in enumerate(rounds) if played.get("move") in ("inform", "restart")]
    if starts and rounds[starts[-1]].get("move") == "inform":
        return False
    shown = max((i for i in starts if rounds[i].get("move") == "inform"), default=0)
    return len(findings(rounds)) > len(findings(rounds[:shown]))
