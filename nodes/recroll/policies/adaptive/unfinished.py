"""Tells whether work that was cut off should go on, and how much of it."""

from itertools import chain, pairwise

from .....llm_backends.protocol import Token, is_partial
from ...state import RecRollState
from ...strategies import RecRollRun
from ...trace.segments import trace_ids, trace_text, trace_tokens
from ...vote.support import attempts

_LOOP_TOKENS, _LOOP_TURNS = 32, 3
_RAMBLING_RATIO = 2


def last_lines(state: RecRollState, run: RecRollRun) -> list[Token]:
    """Returns the trace's end, of half a round at most, so that the work resumes in mid-step."""
    tokens = trace_tokens([segment for segment in state["trace"] if not segment["is_summary"]])
    tokens = tokens[max(0, len(tokens) - run.settings.max_new_tokens // 2) :]
    pieces = [run.tokenizer.decode([token.id]) for token in tokens]
    lines = (i + 1 for i, piece in enumerate(pieces[: len(pieces) // 2]) if piece.endswith("\n"))
    characters = (i for i, token in enumerate(tokens) if not is_partial(token.id, run.tokenizer))
    return tokens[next(chain(lines, characters), len(tokens)) :]


def is_unfinished(state: RecRollState) -> bool:
    """Tells whether the budget cut off work that is likely to end.

    Work that loops, or is twice as long as any attempt that ended, counts as finished.
    """
    if state["current"]["finish_reason"] != "length":
        return False
    *earlier, latest = attempts([*state["history"], state["current"]])
    ended = [len(attempt["text"]) for attempt in earlier if attempt["finish_reason"] == "stop"]
    rambles = bool(ended) and len(latest["text"]) > _RAMBLING_RATIO * max(ended)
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


def may_grow(state: RecRollState, run: RecRollRun) -> bool:
    """Tells whether the trace may take another round of work, if the window has room for it.

    The trace holds `max_depth` rounds. A summary loses much of a thought, so a thinking model has
    that limit only if the user has set it, and never once it has begun to reply.
    """
    settings, trace = run.settings, state["trace"]
    if run.task["thinking"]:
        is_replying = run.chat.close_thinking in trace_text(trace)
        if is_replying or settings.max_depth is None:
            return True
    work = trace_ids([segment for segment in trace if not segment["is_summary"]])
    return len(work) <= (settings.resolved("max_depth") - 1) * settings.max_new_tokens
