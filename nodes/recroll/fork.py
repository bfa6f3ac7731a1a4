"""Makes the state from which RecRoll adds a user's fork to a finished result, and votes again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ...llm_backends import Token
from ..decoding.transcript import Transcript
from ..formats import format_of
from ..runtime.state import Update
from ..shared.hand_fork import Place, tried_ids, with_room
from ..voting.candidate import Record
from .policies import AdaptivePolicy
from .state import Frame, Round, TraceSegment, new_plan, tokens_in, trace_ids, trace_text
from .strategies import RecRollRun
from .summary import summary_segment
from .trace import segments_between


def place_in(result: Record, run: RecRollRun, path: int, position: int) -> Place:
    rounds = result["rounds"]
    before, begun = _split(run, _trace_before(rounds, run, path))
    lead = tokens_in(begun)
    return _place(rounds, run, before, lead + _own(rounds[path]), len(lead) + position)


async def fork_state(
    result: Record, run: RecRollRun, path: int, position: int, text: str | int | None
) -> Update:
    """Returns a state whose next round is the fork."""
    rounds, place = result["rounds"], place_in(result, run, path, position)
    trace, _ = _split(run, _trace_before(rounds, run, path))
    return await _state(rounds, path, place, text, trace, rounds[path]["kept_stack"])


async def rerun_state(result: Record, run: RecRollRun, path: int, summary: str) -> Update:
    """Returns a state whose next round follows a round's rollback, with another summary."""
    rounds, played = result["rounds"], result["rounds"][path]
    trace = _trace_before(rounds, run, path)
    context = run.task["token_ids"] + trace_ids(trace)
    own = Transcript.finished(run.tokenizer, context, _own(played))
    # A whole answer starts anew after a summary.
    room = played.get("kept_characters", 0) * format_of(run.task).follows_reasoning
    trace += segments_between(own, {0, own.boundary_before(max(0, room - len(trace_text(trace))))})
    ends = accumulate(len(segment["text"]) for segment in trace)
    kept = [segment for segment, end in zip(trace, ends, strict=True) if end <= room]
    stack = [frame for frame in played["kept_stack"] if frame["position"] < len(kept)]
    stack.append(Frame(position=len(kept), text=summary, round=played["round"]))
    kept.append(summary_segment(run, summary))
    return await _state(rounds, path, _place(rounds, run, kept, [], 0), "", kept, stack)


async def _state(
    rounds: list[Round],
    parent: int,
    place: Place,
    text: str | int | None,
    trace: list[TraceSegment],
    stack: list[Frame],
) -> Update:
    run, start = place.run, await place.start(text)
    limit = run.settings.token_limit
    if run.task.get("algorithm") == AdaptivePolicy.name:  # it would go on with unfinished work
        limit *= run.settings.resolved("max_depth")
    task = with_room(run, len(start.tokens), limit)
    task["token_ids"] = task["token_ids"][: len(task["token_ids"]) - len(trace_ids(trace))]
    plan = new_plan("repair", len(trace), start.tokens)
    plan["fork"] = {
        "parent": parent,
        "given": [place.position, len(start.tokens)],
        "chance": start.chance,
        "is_constrained": start.is_constrained,
    }
    return {
        "task": task,
        "round": len(rounds),
        "rounds": [],
        "history": rounds,
        "current": rounds[-1],
        "rollback_to": rounds[-1]["rollback_to"],
        "trace": trace,
        "stack": stack,
        "plan": plan,
        "summary": None,
        "stop_reason": None,
    }


def _place(
    rounds: list[Round], run: RecRollRun, trace: list[TraceSegment], source: list[Token], at: int
) -> Place:
    """Returns a place in `source`, for a run whose prompt ends with `trace`."""
    tried = [
        tried_ids(run, [token.id for token in tokens], played["finish_reason"])
        for played, tokens in zip(rounds, _whole_texts(rounds), strict=True)
    ]
    prompt = run.task["token_ids"] + trace_ids(trace)
    return Place(replace(run, task={**run.task, "token_ids": prompt}), source, at, tried)


def _split(
    run: RecRollRun, trace: list[TraceSegment]
) -> tuple[list[TraceSegment], list[TraceSegment]]:
    """Splits a trace into what is only context, and the start of an answer that a repair kept."""
    cut = max((i + 1 for i, segment in enumerate(trace) if segment["is_summary"]), default=0)
    return (trace, []) if format_of(run.task).follows_reasoning else (trace[:cut], trace[cut:])


def _own(played: Round) -> list[Token]:
    pairs = zip(played.get("token_ids", []), played.get("probs", []), strict=False)
    return [Token(id, prob, 0.0) for id, prob in pairs]


def _whole_texts(rounds: Sequence[Round]) -> list[list[Token]]:
    """Returns each round's tokens after those of its trace, which earlier rounds wrote."""
    texts = list[list[Token]]()
    for played in rounds:
        earlier, tokens = texts[played.get("parent", -1)] if texts else [], list[Token]()
        for segment in played.get("kept_segments", []):
            if isinstance(segment, int):
                tokens += earlier[len(tokens) : len(tokens) + segment]
            else:
                tokens += [Token(id, 1.0, 1.0) for id in segment]
        texts.append(tokens + _own(played))
    return texts


def _trace_before(rounds: Sequence[Round], run: RecRollRun, index: int) -> list[TraceSegment]:
    """Rebuilds the trace that a round started from."""
    played, tokens = rounds[index], _whole_texts(rounds)[index]
    segments = played.get("kept_segments", [])
    cuts = [0, *accumulate(one if isinstance(one, int) else len(one) for one in segments)]
    kept = Transcript.finished(run.tokenizer, run.task["token_ids"], tokens[: cuts[-1]])
    trace = segments_between(kept, cuts)
    for segment, stored in zip(trace, segments, strict=True):
        if not isinstance(stored, int):
            segment.update(is_summary=True, probs=[])
    if "".join(trace_text(trace).split()) != "".join(played["kept_text"].split()):
        raise ValueError(
            f"Round {played['round']} cannot be forked: a node of yours wrote a part of its trace "
            "that is neither a summary nor the model's text."
        )
    return trace
