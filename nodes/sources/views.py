"""Reads how likely the model finds each wording of a value, at one place in one prompt."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..decoding.forks import shared_length
from ..decoding.score import read_along
from ..decoding.transcript import spelt
from ..formats.leaves import Leaf
from ..prompt.follow_up import asked_instead
from ..runtime.run import Run
from ..text.words import word_count

Ids = tuple[int, ...]
Step = list[tuple[str, float]]
"""The likeliest tokens at one place, as text, each with its probability."""

_LEAST, _SHARE_OF_A_SHORTER_TOKEN = 1e-5, 0.1
_TAIL = re.compile(r"[\W_]*\Z")
_ENDS_A_STRING = re.compile(r'[^\w"\\]*"')
_ENDS_A_NUMBER = re.compile(r"(?![\d.eE]|$)")
_QUESTION = re.compile(r"\?(?!\S)|[\uff1f\u061f]")
_JOINS_LINES = (",", "\\n", ",\\n")


class Reading(NamedTuple):
    """Three log probabilities that together describe a wording."""

    copy: float
    """Of its tokens, in any case and spacing. Divided by the root of its length in words."""
    goes_on: float
    """That the value does not end sooner."""
    end: float
    """That the value ends there."""


class View:
    """A place at which the model is about to write a value, after `context` and `lead`.

    Wordings share the steps of their common beginning, which are read once.
    """

    def __init__(self, run: Run[Any], context: Sequence[int], lead: str) -> None:
        self._run, self._context, self._lead = run, context, lead
        self._ends = _ENDS_A_STRING if lead.endswith('"') else _ENDS_A_NUMBER
        self._steps: dict[Ids, Step] = {}
        self._pieces: dict[int, str] = {}
        self._spellings: dict[str, Ids] = {}
        self.tokens_read = 0

    def has_room_for(self, wording: str) -> bool:
        return len(self._context) + len(self._ids(wording)) < self._run.tokenizer.context_window

    async def read(self, wordings: Iterable[str]) -> None:
        """Has the model read the steps that are still unknown, all in one pass."""
        bodies = []
        for ids in sorted({self._ids(one) for one in wordings}, key=lambda ids: (-len(ids), ids)):
            first = min(shared_length(ids, self._ids("")), len(ids))
            if new := [ids[:n] for n in range(first, len(ids) + 1) if ids[:n] not in self._steps]:
                self._steps |= {beginning: [] for beginning in new}
                bodies.append(self._read(ids, len(new[0])))
        await self._run.gather(bodies)

    def openings(self) -> Step:
        return self._steps[self._ids("")]

    def going_on(self, wording: str) -> float:
        """Returns the log probability that a value does not end after `wording`."""
        return self._going_on(self._steps[self._ids(wording)])

    def closing_marks(self, wording: str) -> str:
        """Returns the punctuation that the model would put between a wording and its quote."""
        ends = (self._ends.match(piece) for piece, _ in self._steps[self._ids(wording)])
        return next((end[0][:-1].rstrip(", ") for end in ends if end), "")

    def wants_comma(self, wording: str) -> bool:
        """Tells whether the model would go on after a wording with more than a space."""
        pieces = (piece for piece, _ in self._steps[self._ids(wording)])
        return next((p in _JOINS_LINES for p in pieces if not self._ends.match(p)), False)

    def reading(self, wording: str) -> Reading:
        ids, copy, goes_on = self._ids(wording), 0.0, 0.0
        first = shared_length(ids, self._ids(""))
        for place in range(first, len(ids)):
            step, piece = self._steps[ids[:place]], self._piece(ids[place])
            chance = (
                _chance(step, piece, wording) if place == first else _chance_inside(step, piece)
            )
            copy += _log(chance, step)
            if place > first:
                goes_on += self._going_on(step)
        last = self._steps[ids]
        end = _log(self._ending(last, wording[len(_TAIL.sub("", wording)) :].strip()), last)
        return Reading(copy / math.sqrt(max(1, word_count(wording))), goes_on, end)

    async def _read(self, ids: Ids, known: int) -> None:
        steps = await read_along(self._run, [*self._context, *ids[:known]], ids[known:])
        self.tokens_read += len(steps)
        for place, (_, likeliest) in enumerate(steps, known):
            self._steps[ids[:place]] = [(self._piece(t.id), t.prob) for t in likeliest]

    def _ids(self, wording: str) -> Ids:
        """Spells a wording up to its last letter or digit. What follows merges with its quote."""
        if wording not in self._spellings:
            text = self._lead + _TAIL.sub("", wording)
            self._spellings[wording] = tuple(spelt(self._run.tokenizer, text) if text else ())
        return self._spellings[wording]

    def _piece(self, token: int) -> str:
        if token not in self._pieces:
            decode, last = self._run.tokenizer.decode, list(self._context[-1:])
            self._pieces[token] = decode([*last, token])[len(decode(last)) :]
        return self._pieces[token]

    def _going_on(self, step: Step) -> float:
        return math.log(max(1 - self._ending(step, ""), 1e-3))

    def _ending(self, step: Step, tail: str) -> float:
        is_end = self._ends.match
        return sum(p for piece, p in step if is_end(piece) or (tail and piece.strip() == tail))


def _chance(step: Step, piece: str, wording: str) -> float:
    """Sums the tokens that begin a wording, however they split and capitalise its first word."""
    own, whole = piece.strip().lower(), wording.lower()

    def share(other: str) -> float:
        if other == own or (other.startswith(own) and whole.startswith(other)):
            return 1.0
        # A shorter token may as well begin another word.
        return _SHARE_OF_A_SHORTER_TOKEN * (len(other) > 1 and own.startswith(other))

    return sum(prob * share(other.strip().lower()) for other, prob in step)


def _chance_inside(step: Step, piece: str) -> float:
    own, joins = piece.strip().lower(), _JOINS_LINES if piece.startswith(" ") else ()
    return sum(prob for other, prob in step if other.strip().lower() == own or other in joins)


def _log(prob: float, step: Step) -> float:
    """A token that is not among the likeliest counts as half the last that is."""
    return math.log(min(1.0, max(prob, step[-1][1] / 2, _LEAST)))


def asked_view(run: Run[Any], leaf: Leaf) -> View | None:
    """Asks for a value in words. An item or an argument has no name that would say which.

    If the user asks a question, the value answers that, and ours would be another.
    """
    if _QUESTION.search(run.task["question"]):
        return None
    if not leaf.path or not all(isinstance(step, str) for step in leaf.path):
        return None
    name = re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", " ".join(map(str, leaf.path))).lower()
    described = leaf.description and f" ({leaf.description})"
    if not (prompt := asked_instead(run, f"What is the {name}?{described}")):
        return None
    prompt += spelt(run.tokenizer, f"The {name} is")
    return View(run, prompt, ' "' if isinstance(leaf.value, str) else " ")
