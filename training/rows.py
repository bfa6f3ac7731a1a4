"""Turns a run into rows: one for each model call, in the context that the call had."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..graphs import ReasoningGraph, RecRollSettings
from ..llm_backends import Tokenizer
from ..nodes import RecRollState
from ..nodes.decoding.probes import LETTERS
from ..nodes.recroll.policies.tracebacks import step_question
from ..nodes.runtime.run import Run
from .rollouts import Played

Graph = ReasoningGraph[RecRollSettings]


@dataclass(frozen=True, eq=False)
class Row:
    """What the model read, and the tokens after it that carry a loss."""

    context: Sequence[int]
    token_ids: Sequence[int]


class Check(NamedTuple):
    """The row of the true reply to a round's self-check, and the probability that it was given."""

    row: Row
    probability: float
    is_right: bool


def written_rows(played: Played, index: int, purposes: Collection[str]) -> list[Row]:
    """Returns the rows of what a round wrote. A summary that no round read is left out."""
    rounds = played.result["rounds"]
    wanted = {*purposes} - ({"summary"} if index == len(rounds) - 1 else set())
    return [
        Row(call["context"], call["token_ids"])
        for call in rounds[index].get("calls", [])
        if call["purpose"] in wanted and call["token_ids"]
    ]


def criterion_rows(
    played: Played, tokenizer: Tokenizer, is_right: Callable[[str], bool]
) -> Iterator[Check]:
    """Yields the self-check of each round that has an answer."""
    for one in played.result["rounds"]:
        if one["answer"] and (yes := one["self_check"]) is not None:
            asked = [call for call in one.get("calls", []) if call["purpose"] == "choice"][-1]
            truth = is_right(one["answer"])
            reply, probability = ("Yes", yes) if truth else ("No", 1 - yes)
            yield Check(Row(asked["context"], [label_token(tokenizer, reply)]), probability, truth)


def traceback_rows(state: RecRollState, graph: Graph) -> dict[int, Row]:
    """Maps each rollback point that the model is offered to the row that chooses it."""
    if graph.settings.traceback != "model":
        return {}
    tokenizer = graph.backend.load_tokenizer()
    run: Any = Run(graph.backend, tokenizer, graph.settings, None, state["task"])
    asked, steps = step_question(state, run)
    return {
        step: Row(asked, [label_token(tokenizer, letter)])
        for step, letter in zip(steps, LETTERS, strict=False)
    }


def imitated_rows(played: Played, graph: Graph, is_right: Callable[[str], bool]) -> list[Row]:
    """Returns the rows that teach a model to repeat a run, leaving out wrong answers."""
    rows, rounds = list[Row](), played.result["rounds"]
    for index, one in enumerate(rounds):
        purposes = ["reasoning", "summary", *["answer"] * is_right(one["answer"])]
        rows += written_rows(played, index, purposes)
    for state in played.decided[:-1]:
        if choice := traceback_rows(state, graph).get(state["rollback_to"]):
            rows.append(choice)
    return rows


def label_token(tokenizer: Tokenizer, label: str) -> int:
    """Returns the token that a node reads as `label`."""
    for spelling in (f" {label}", label):
        if tokenizer.decode(last := tokenizer.encode(spelling)[-1:]).strip() == label:
            return last[0]
    raise ValueError(f"The model has no single token for {label!r}, so it cannot learn to say it.")


def end_of_turn(tokenizer: Tokenizer) -> int:
    """Returns the end token that the chat template puts after a reply."""
    turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    before, after = tokenizer.encode_chat(turns[:1]) or [], tokenizer.encode_chat(turns) or []
    ends = [token for token in after if token in tokenizer.end_ids]
    earlier = sum(token in tokenizer.end_ids for token in before)
    return ends[earlier] if earlier < len(ends) else min(tokenizer.end_ids)
