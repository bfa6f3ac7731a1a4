"""What RecRoll's graph keeps in its state: the trace, the stack and the rounds."""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Literal, NotRequired

from langgraph.channels import DeltaChannel
from typing_extensions import TypedDict

from ...llm_backends import Token
from ..decoding.transcript import FinishReason
from ..runtime.headline import Headlined
from ..runtime.state import Evidence, Execution, ModelCall, Output, Prepared, ReasoningInput
from .settings import Test

StopReason = Literal["max_rounds", Test, "criteria", "answered", "exhausted", "forked"]
Move = Literal["continue", "summarise", "repair", "fork", "inform", "restart"]


class TraceSegment(TypedDict):
    text: str
    is_summary: bool
    token_ids: list[int]
    probs: list[float]


class Frame(TypedDict):
    """A summary in the trace, after `position` segments."""

    position: int
    text: str
    round: int


class Reply(TypedDict):
    """All that the model wrote for an answer that may be repaired, with its other choices."""

    token_ids: list[int]
    probs: list[float]
    other_ids: list[list[int]]
    other_probs: list[list[float]]
    """The likeliest tokens at each place, best first."""
    given: int
    """How many of its tokens it was started with."""
    weight: float
    """The probability of those."""
    was_pointed_at: bool
    """Whether it forked where a verdict pointed."""
    passed_over: list[int]
    """The keys of the forks that were written before it, and gave nothing new."""
    shown: str
    """The verifier's message, if the model was shown it in the search for this reply."""


class FoundReply(TypedDict):
    reply: Reply
    finish_reason: FinishReason
    tokens: int
    calls: list[ModelCall]


class PlannedFork(TypedDict):
    """A fork by hand: two keys of its round, and two of its `Start`."""

    parent: int
    given: list[int]
    chance: float
    is_constrained: bool


class Plan(TypedDict):
    """How the next round begins: after `keep` segments, with tokens or with a whole reply."""

    move: Move
    keep: int
    token_ids: list[int]
    probs: list[float]
    found: NotRequired[FoundReply]
    fork: NotRequired[PlannedFork]


class RoundVerdict(TypedDict):
    score: float
    message: str
    segment: int | None


class Round(TypedDict):
    round: int
    text: str
    kept_text: str
    """The trace that the round generated from."""
    kept_segments: NotRequired[list[int | list[int]]]
    """Its segments: a summary's ids, or a count of tokens that stand there in the round before."""
    kept_stack: NotRequired[list[Frame]]
    move: NotRequired[Move]
    """How its policy began it. The first round has none, and nor has a fork by hand."""
    parent: NotRequired[int]
    given: NotRequired[list[int]]
    """For a fork by hand: the index of the round before it, and the span of the user's tokens."""
    answer: str
    tokens: NotRequired[list[str]]
    token_ids: NotRequired[list[int]]
    probs: NotRequired[list[float]]
    answer_probs: NotRequired[list[float]]
    """Of the tokens of `text`, and of an answer from the template. Old rounds lack them."""
    verdict: RoundVerdict | None
    vote_confidence: float | None
    inner_confidence: NotRequired[float]
    """The `confidence` of the `generate` graph, whose `vote_share` is `vote_confidence`."""
    self_check: float | None
    rollback_to: int
    kept_characters: NotRequired[int]
    """How much of `kept_text + text` its rollback kept. Absent without one, and in format 1."""
    summary: str | None
    finish_reason: FinishReason
    context_tokens: int
    generated_tokens: int
    calls: NotRequired[list[ModelCall]]
    """Present only with `record_calls`."""
    reply: NotRequired[Reply]
    """Present under the policy `repairing`, and left out of the output."""
    evidence: NotRequired[Evidence]
    weight: NotRequired[float]
    cluster: NotRequired[int | None]
    """Its part in the vote, in the output only."""
    is_sure: NotRequired[bool]
    """Present if its thought ended with a trial answer that reached `early_exit`."""
    execution: NotRequired[Execution]


class RecRollOutput(Output):
    stop_reason: StopReason
    stack: list[Frame]
    rounds: list[Round]


def score_of(played: Round) -> float:
    """Returns the verifier's score of a round, or 0 if it has none."""
    return played["verdict"]["score"] if played["verdict"] else 0.0


def rejected_answers(rounds: Sequence[Round]) -> dict[int, str]:
    """Returns the answers that the verifier did not pass, by their rounds' indices."""
    failed = (i for i, played in enumerate(rounds) if played["verdict"] and score_of(played) < 1)
    return {index: rounds[index]["answer"] for index in failed}


def with_calls(played: Round, calls: list[ModelCall] | None) -> Round:
    """Returns a copy of the round that also lists a node's model calls, if they were recorded."""
    return {**played, "calls": [*played.get("calls", []), *calls]} if calls else played.copy()


def add_rounds(rounds: list[Round], writes: Sequence[list[Round]]) -> list[Round]:
    """Appends rounds to the history. One with an edited summary replaces its first version."""
    for new in chain.from_iterable(writes):
        rounds = [*rounds[: new["round"] - 1], new]
    return rounds


class RecRollState(Headlined, RecRollOutput, ReasoningInput, Prepared):
    round: int
    current: Round
    rollback_to: int
    """How many segments to keep. It may be edited before the feedback node."""
    summary: str | None
    """Set before the feedback node, it replaces the strategy's. After it, it may be reworded."""
    plan: Plan | None
    trace: list[TraceSegment]
    # A plain list would be stored whole at every step, and checkpoints would grow quadratically.
    history: Annotated[list[Round], DeltaChannel(add_rounds, snapshot_frequency=1000)]


def planned_tokens(state: RecRollState) -> list[Token]:
    """Returns the tokens that the next round must begin with."""
    return tokens_in([state["plan"]]) if state["plan"] else []


def new_plan(move: Move, keep: int, start: Sequence[Token] = ()) -> Plan:
    ids, probs = [token.id for token in start], [token.prob for token in start]
    return Plan(move=move, keep=keep, token_ids=ids, probs=probs)


def tokens_in(parts: Sequence[TraceSegment | Plan]) -> list[Token]:
    """Returns the tokens of plans, or of segments other than summaries, which lack `probs`."""
    pairs = (zip(part["token_ids"], part["probs"], strict=True) for part in parts)
    return [Token(id, prob, 0.0) for id, prob in chain.from_iterable(pairs)]


def trace_ids(trace: Sequence[TraceSegment]) -> list[int]:
    return [token for segment in trace for token in segment["token_ids"]]


def trace_text(trace: Sequence[TraceSegment]) -> str:
    return "".join(segment["text"] for segment in trace)


def without_summaries(trace: Sequence[TraceSegment]) -> list[TraceSegment]:
    return [segment for segment in trace if not segment["is_summary"]]
