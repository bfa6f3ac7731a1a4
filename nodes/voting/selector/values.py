"""The candidates for one field's value, and the choice among them. It needs no model.

A stored selector weighs features and cues by name, so what a name measures must never change.
"""

import re
import zlib
from collections.abc import Sequence
from typing import Any

from typing_extensions import TypedDict

from ...decoding.forks import MIN_FORK_CHANCE
from ...runtime.state import Alternative, Field
from ...text.words import bare
from ..candidate import Candidate
from ..tally import Group, tally
from .features import Features, floored_log, log_odds

MEASURES = (
    *("own_copy", "own_goes_on", "own_end", "asked_copy", "asked_goes_on", "asked_end"),
    *("is_own", "is_quoted", "mends", "is_invented", "length", "digits", "place", "lines"),
    *("is_taken", "is_elsewhere", "unlikeness"),
    *("starts_line", "ends_line", "follows_comma", "precedes_comma", "holds_label"),
)
_MAX_ALTERNATIVES = 4
_MAX_PROB = 0.999


class Value(TypedDict):
    """One candidate for a field."""

    value: Any
    source: str | None
    confidence: float
    measures: Features
    """Of `MEASURES`, those that are not 0."""
    cues: list[str]
    """Its shape, and the words at and around its ends."""


def value_features(pointer: str, value: Value) -> Features:
    """Describes a candidate twice: for weights that all fields share, and for its field's own.

    Names are hashed, so that a selector's file holds none of the user's text.
    """
    shared = {"confidence": floored_log(value["confidence"]), **value["measures"]}
    own = {**shared, **dict.fromkeys(value["cues"], 1.0)}
    return shared | {_hashed(pointer, name): size for name, size in own.items()}


def choice_features(pointer: str, values: Sequence[Value], shares: Sequence[float]) -> Features:
    """Describes how clear the choice of the candidate with the greatest share was."""
    winner, *_ = rank_values(values, shares)
    before = rank_values(values, [value["confidence"] for value in values])
    unfitted = next(group.weight for group in before if group.members == winner.members)
    return {
        "confidence": log_odds(winner.weight, _MAX_PROB),
        "unfitted": log_odds(unfitted, _MAX_PROB),
        "any_fits": log_odds(sum(group.weight for group in before), _MAX_PROB),
        **{name: values[winner.leader]["measures"].get(name, 0.0) for name in MEASURES},
        _hashed(pointer, ""): 1.0,
    }


def kind_of(pointer: str) -> str:
    """Names a field the same in all items of its list."""
    return re.sub(r"/\d+(?=/|$)", "/*", pointer)


def is_feature(name: str) -> bool:
    known = (*MEASURES, "confidence", "unfitted", "any_fits")
    return name in known or bool(re.fullmatch("#[0-9a-f]{8}", name))


def rank_values(values: Sequence[Value], shares: Sequence[float]) -> list[Group]:
    """Tallies a field's values, of which those that differ only in case and punctuation agree.

    The group of the one value with the greatest share comes first, and then the heaviest others.
    """
    given = (value["value"] for value in values)
    keys = (bare(one) or one if isinstance(one, str) else repr(one) for one in given)
    groups = tally(list(map(Candidate, values, keys, shares)))
    best = shares.index(max(shares))
    return sorted(groups, key=lambda group: best not in group.members)


def field_of(values: Sequence[Value], shares: Sequence[float], probability: float | None) -> Field:
    """Reports the value with the greatest share, and the best of the others."""
    winner, *others = rank_values(values, shares)
    share, scale = min(1.0, winner.weight), 1.0
    if probability is not None:  # the others share what a calibrated probability leaves
        scale = (1 - probability) / max(1 - share, 1 - probability, 1e-9)
    alternatives = [
        Alternative(value=values[one.leader]["value"], confidence=min(1.0, one.weight) * scale)
        for one in others
        if one.weight >= MIN_FORK_CHANCE or values[one.leader]["measures"].get("is_own")
    ]
    return Field(
        value=values[winner.leader]["value"],
        confidence=share if probability is None else probability,
        probability=probability,
        alternatives=alternatives[:_MAX_ALTERNATIVES],
        source=values[winner.leader]["source"],
    )


def _hashed(pointer: str, name: str) -> str:
    return f"#{zlib.crc32(ascii((kind_of(pointer), name)).encode()):08x}"
