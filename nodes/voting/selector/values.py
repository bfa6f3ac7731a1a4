"""The candidates for one field's value, and the choice among them. It needs no model.

A stored selector weighs features and cues by name, so what a name measures must never change.
"""

import math
import re
import zlib
from collections.abc import Sequence
from typing import Any

from typing_extensions import TypedDict

from ...runtime.state import Alternative, Field
from ...text.words import bare
from .features import Features

MEASURES = (
    *("own_copy", "own_goes_on", "own_end", "asked_copy", "asked_goes_on", "asked_end"),
    *("is_own", "is_quoted", "mends", "is_invented", "length", "digits", "place", "lines"),
    *("is_taken", "is_elsewhere", "unlikeness"),
    *("starts_line", "ends_line", "follows_comma", "precedes_comma", "holds_label"),
)
_MOST_ALTERNATIVES, _LEAST_ALTERNATIVE, _SUREST = 4, 0.01, 0.999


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
    shared = {"confidence": math.log(max(value["confidence"], 1e-6)), **value["measures"]}
    own = {**shared, **dict.fromkeys(value["cues"], 1.0)}
    return shared | {_hashed(pointer, name): size for name, size in own.items()}


def choice_features(pointer: str, values: Sequence[Value], shares: Sequence[float]) -> Features:
    """Describes how clear the choice of the candidate with the greatest share was."""
    best = values[shares.index(max(shares))]
    before = pooled(values, [value["confidence"] for value in values])
    return {
        "confidence": _log_odds(pooled(values, shares)[key_of(best)]),
        "unfitted": _log_odds(before[key_of(best)]),
        "any_fits": _log_odds(sum(before.values())),
        **{name: best["measures"].get(name, 0.0) for name in MEASURES},
        _hashed(pointer, ""): 1.0,
    }


def kind_of(pointer: str) -> str:
    """Names a field the same in all items of its list."""
    return re.sub(r"/\d+(?=/|$)", "/*", pointer)


def is_feature(name: str) -> bool:
    known = (*MEASURES, "confidence", "unfitted", "any_fits")
    return name in known or bool(re.fullmatch("#[0-9a-f]{8}", name))


def key_of(value: Value) -> str:
    """Is equal for candidates that differ only in case and punctuation."""
    given = value["value"]
    return bare(given) or given if isinstance(given, str) else repr(given)


def pooled(values: Sequence[Value], shares: Sequence[float]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for value, share in zip(values, shares, strict=True):
        sums[key_of(value)] = min(1.0, sums.get(key_of(value), 0.0) + share)
    return sums


def field_of(values: Sequence[Value], shares: Sequence[float], probability: float | None) -> Field:
    """Reports the candidate with the greatest share, and the best of the others."""
    sums, ranked = pooled(values, shares), dict[str, Value]()
    for _, value in sorted(zip(shares, values, strict=True), key=lambda pair: -pair[0]):
        ranked.setdefault(key_of(value), value)
    (own, best), *others = ranked.items()
    confidence = sums[own] if probability is None else probability
    # Beside a calibrated probability, the others share what it leaves.
    scale = (
        1.0
        if probability is None
        else (1 - probability) / max(1 - sums[own], 1 - probability, 1e-9)
    )
    alternatives = [
        Alternative(value=value["value"], confidence=sums[key] * scale)
        for key, value in sorted(others, key=lambda pair: -sums[pair[0]])
        if sums[key] >= _LEAST_ALTERNATIVE or value["measures"].get("is_own")
    ]
    return Field(
        value=best["value"],
        confidence=confidence,
        probability=probability,
        alternatives=alternatives[:_MOST_ALTERNATIVES],
        source=best["source"],
    )


def _hashed(pointer: str, name: str) -> str:
    return f"#{zlib.crc32(ascii((kind_of(pointer), name)).encode()):08x}"


def _log_odds(share: float) -> float:
    share = min(max(share, 1 - _SUREST), _SUREST)
    return math.log(share / (1 - share))
