"""Lets an agent's rollback ask for the likeliest call that has not been tried."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...llm_backends.templates.calls import Call, PlacedCall
from ...llm_backends.templates.notations import Spans
from ..decoding.forks import Fork
from ..decoding.transcript import Transcript
from ..runtime.state import Steering
from .error_location import spans_pointed_at
from .schema.faults import Fault, as_json, places

PlacedCalls = Sequence[PlacedCall]


@dataclass(frozen=True)
class Tried:
    """A call that is not to be made again."""

    name: str
    arguments: Mapping[str, Any]
    error: str = ""

    def blamed(self) -> list[str]:
        """Lists the arguments that the error points at."""
        text = as_json(self.arguments)
        spans = spans_pointed_at(self.error, text, text) if text and self.error else []
        return [
            key
            for key, (first, last) in _values(text, 0).items()
            if any(first < end and start < last for start, end in spans)
        ]

    def end_in(self, text: str, call: Call, start: int, spans: Spans | None = None) -> int | None:
        """Returns where `call` has come to repeat this one, or None if it does not.

        A call that keeps every value that the error points at would meet the same error.
        """
        own, blamed = call["arguments"], self.blamed()
        if call["name"] != self.name:
            return None
        if blamed and all(key in own and own[key] == self.arguments[key] for key in blamed):
            return max((spans[key,] if spans else _values(text, start)[key])[1] for key in blamed)
        return len(text) if own == self.arguments else None


@dataclass(frozen=True)
class Untried:
    """What a call must be, beyond fitting its schema."""

    tried: Sequence[Tried]
    floors: Mapping[str, float]
    """The least probability of a call, by its tool's name."""

    def fault(self, text: Transcript, calls: PlacedCalls) -> Fault | None:
        """Finds a call that was tried or is too unlikely. Any token before it may give way."""
        for placed in calls:
            call, ends = placed.call, [tried.end_in(text.text, *placed) for tried in self.tried]
            if ends := [end for end in ends if end is not None]:
                return Fault(f"this call to {call['name']} has been tried", 0, min(ends))
            if math.prod(text.probs) < self.floors.get(call["name"], 0):
                return Fault(f"this call to {call['name']} is too unlikely", 0, len(text.text))
        return None

    def is_within_reach(self, text: Transcript, calls: PlacedCalls, fork: Fork) -> bool:
        """Tells whether a fork is likely enough for the tools named before it, or else for any."""
        kept = len("".join(text.pieces[: fork.place + 1]))
        named = [self.floors.get(call["name"], 0) for call, start, _ in calls if start <= kept]
        return fork.chance >= max(named, default=min(self.floors.values(), default=0))


def untried_of(steering: Steering) -> Untried | None:
    """Returns what an agent's rollback asks of this turn's call, if it asks anything."""
    if "floors" not in steering:
        return None
    return Untried([Tried(**call) for call in steering.get("tried", [])], steering["floors"])


def _values(text: str, start: int) -> dict[str, tuple[int, int]]:
    """Returns the span of each value of the JSON object at `start`."""
    if not text:
        return {}
    inner = places(text, start, json.JSONDecoder().raw_decode(text, start)[1])
    return {str(path[0]): (first, last) for path, _, first, last in inner if len(path) == 1}
