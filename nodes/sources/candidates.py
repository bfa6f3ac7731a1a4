"""Makes the candidates for one value out of what the model wrote. It needs no model."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..decoding.valleys import geometric_mean
from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..text.extraction import Span
from ..text.words import word_count
from ..voting.selector.features import Features
from ..voting.selector.values import Value
from . import ids, measures
from .index import Sources, sources_of
from .views import Reading

Wording = tuple[Any, Sequence[float]]
"""A value that the model wrote, with the probabilities of its tokens."""

_MOST_WORDS_LOOKED_UP, _JUST_UNDER = 5, 0.999
_TRUST_IN_AN_INVENTED_ID, _TRUST_IN_AN_UNQUOTED_NUMBER = 0.2, 0.7


def as_written(run: Run[Any], leaf: Leaf, wordings: Sequence[Wording]) -> list[Value]:
    """Gives each of the model's wordings its own probability. It chose the first."""
    sources, values = sources_of(run.task), list[Value]()
    for value, probs in wordings:
        span = sources.find(value)
        confidence = geometric_mean(probs) if is_long(value) and not span else math.prod(probs)
        found = measures.of_readings(reading_of(value, probs)) | {"is_own": float(not values)}
        values.append(candidate(run, leaf, value, sources, span, found, confidence))
    return behind(values[0], values[1:])


def behind(own: Value, others: Sequence[Value]) -> list[Value]:
    """Lists the model's own value first, and scales the others so that none outranks it."""
    shares = [one["confidence"] for one in others] or [0.0]
    room = min(own["confidence"] / (max(shares) or 1), (1 - own["confidence"]) / (sum(shares) or 1))
    scale = min(1.0, _JUST_UNDER * room)
    return [own, *({**one, "confidence": one["confidence"] * scale} for one in others)]


def is_long(value: object) -> bool:
    """A long string that is in no source is composed, so that any one wording of it is unlikely."""
    return isinstance(value, str) and word_count(value) > _MOST_WORDS_LOOKED_UP


def is_invented(run: Run[Any], leaf: Leaf, value: object) -> bool:
    return ids.is_invented(replace(leaf, value=value), sources_of(run.task), run.settings.tools)


def candidate(
    run: Run[Any],
    leaf: Leaf,
    value: Any,
    sources: Sources,
    span: Span | None,
    found: Features,
    confidence: float,
) -> Value:
    text = value if isinstance(value, str) else json.dumps(value)
    found = {
        **found,
        **measures.of_shape(text),
        **(measures.of_place(sources, span) if span else {}),
    }
    found["is_invented"] = float(not span and is_invented(run, leaf, value))
    if run.settings.grounding == "prefer" and leaf.is_open and not span:
        is_number = type(value) in (int, float)
        confidence *= _TRUST_IN_AN_UNQUOTED_NUMBER if is_number else 1.0
        confidence *= _TRUST_IN_AN_INVENTED_ID if found["is_invented"] else 1.0
    return Value(
        value=value,
        source=sources.text[slice(*span)] if span else None,
        confidence=confidence,
        measures={name: round(size, 3) for name, size in found.items() if size},
        cues=measures.cues_of(text, sources, span),
    )


def reading_of(value: object, probs: Sequence[float]) -> Reading:
    logs = [math.log(max(prob, 1e-9)) for prob in probs] or [0.0]
    end = logs.pop() if len(logs) > 1 else 0.0
    return Reading(math.fsum(logs) / math.sqrt(max(1, word_count(str(value)))), 0.0, end)
