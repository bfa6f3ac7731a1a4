"""Turns a rollout into training rows: one for each model call, in that call's context."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..experiments import Example, Task
from ..graphs import ReasoningGraph, RecRollSettings
from ..llm_backends import Tokenizer
from ..nodes import RecRollState
from ..nodes.decoding.score import LETTERS
from ..nodes.recroll.traceback import step_question
from ..nodes.runtime.run import Run
from .rollouts import Rollout

Graph = ReasoningGraph[RecRollSettings]
IGNORED = -100


@dataclass(frozen=True, eq=False)
class Row:
    """What the model read, and the tokens after it that carry a loss."""

    context: Sequence[int]
    token_ids: Sequence[int]


class SelfCheck(NamedTuple):
    """The true reply to "Is that answer correct?", and the model's probability for it."""

    row: Row
    probability: float
    is_right: bool


def grader(task: Task, example: Example) -> Callable[[str], bool]:
    """Returns a function that tells whether an answer to `example` is wholly right."""
    return lambda answer: task.score(answer, example) == 1


def written_rows(rollout: Rollout, index: int, purposes: Collection[str]) -> list[Row]:
    """Returns the rows of a round's calls with those purposes, but not a last round's summary."""
    rounds = rollout.result["rounds"]
    wanted = {*purposes} - ({"summary"} if index == len(rounds) - 1 else set())
    return [
        Row(call["context"], call["token_ids"])
        for call in rounds[index].get("calls", [])
        if call["purpose"] in wanted and call["token_ids"]
    ]


def criterion_rows(
    rollout: Rollout, tokenizer: Tokenizer, is_right: Callable[[str], bool]
) -> Iterator[SelfCheck]:
    """Yields the self-check of each round that has an answer."""
    for one in rollout.result["rounds"]:
        if one["answer"] and (yes := one["self_check"]) is not None:
            asked = [call for call in one.get("calls", []) if call["purpose"] == "choice"][-1]
            truth = is_right(one["answer"])
            reply, probability = ("Yes", yes) if truth else ("No", 1 - yes)
            yield SelfCheck(
                Row(asked["context"], [label_token(tokenizer, reply)]), probability, truth
            )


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


def imitated_rows(rollout: Rollout, graph: Graph, is_right: Callable[[str], bool]) -> list[Row]:
    """Returns the rows that teach a model to repeat a run, leaving out wrong answers."""
    rows, rounds = list[Row](), rollout.result["rounds"]
    for index, one in enumerate(rounds):
        purposes = ["reasoning", "summary", *["answer"] * is_right(one["answer"])]
        rows += written_rows(rollout, index, purposes)
    for state in rollout.decided[:-1]:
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


@dataclass
class PackedRows:
    """Token ids, and at each place the token that should be predicted there, or `IGNORED`."""

    input_ids: list[int]
    labels: list[int]
    rows: int = 0


def pack(rows: Iterable[Row]) -> list[PackedRows]:
    """Packs rows that share a prefix into one sequence, so that the prefix is computed once.

    A round's text, its answer and its self-check each continue the one before. Packing them needs
    no special mask, so it suits every kind of layer, and the loss is that of the separate rows.
    """
    sequences = list[PackedRows]()
    # A row's last token is only predicted, so it need not match the next row's context.
    for read, row in sorted(((_read(row), row) for row in rows), key=lambda p: p[0], reverse=True):
        place = slice(len(row.context), len(read) + 1)
        if not (sequences and _has_room(sequences[-1], read, place)):
            sequences.append(PackedRows([*read, row.token_ids[-1]], [IGNORED] * place.stop))
        sequences[-1].labels[place] = row.token_ids
        sequences[-1].rows += 1
    return sequences


def _read(row: Row) -> list[int]:
    return [*row.context, *row.token_ids[:-1]]


def _has_room(sequence: PackedRows, read: list[int], place: slice) -> bool:
    is_free = set(sequence.labels[place]) == {IGNORED}
    return is_free and sequence.input_ids[:-1][: len(read)] == read
