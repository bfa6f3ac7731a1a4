"""Describes a candidate value by its shape and its place in the sources, and scores it."""

import math
import re

from ..text.extraction import Span
from ..text.words import WORD, word_count
from ..voting.selector.features import Features
from .index import BREAK, Sources
from .views import Reading

# With two views, those of readings and edges are rounded from a conditional logit over the design
# rows of benchmarks/extraction.py and harm.py. `is_own` is the lead that a rival needs, and one
# that `is_elsewhere` needs more.
_SHARED_WEIGHTS = {
    "is_quoted": 0.5,
    "mends": 4.0,
    "is_invented": -1.0,
    "is_elsewhere": -0.6,
    "is_taken": -1.5,
    "unlikeness": -1.5,
}
_ONE_VIEW_WEIGHTS = {
    **_SHARED_WEIGHTS,
    **{"own_copy": 1.2, "own_goes_on": 0.4, "own_end": 0.95, "is_own": 1.0},
}
_TWO_VIEW_WEIGHTS = {
    **_SHARED_WEIGHTS,
    **{"own_copy": 0.25, "own_goes_on": 0.15, "own_end": 0.6, "is_own": 0.6},
    **{"asked_copy": 0.6, "asked_goes_on": 0.5, "asked_end": 0.75},
    # The model is good at ending a value and poor at starting one, so layout has a say too: a value
    # that runs over commas is seldom cut off at one.
    **{"follows_comma": -2.6, "precedes_comma": -0.3, "holds_label": -2.0},
    **{"lines": 1.7, "starts_line": 0.35, "ends_line": -0.5},
}

_NEARBY = 80
_LINE_END = re.compile(rf"[^\w\n{BREAK}]*(?:[\n{BREAK}]|\Z)")


def score(measures: Features, *, is_asked: bool) -> float:
    """Returns a candidate's log weight. `is_asked` if there is a second view."""
    weights = _TWO_VIEW_WEIGHTS if is_asked else _ONE_VIEW_WEIGHTS
    return math.fsum(weight * measures.get(name, 0.0) for name, weight in weights.items())


def of_readings(own: Reading, asked: Reading | None = None) -> Features:
    views = {"own": own, "asked": asked or own}
    return {f"{v}_{name}": size for v in views for name, size in views[v]._asdict().items()}


def of_shape(text: str) -> Features:
    digits = sum(map(str.isdigit, text)) / max(1, len(text))
    return {"length": math.log1p(word_count(text)), "digits": digits}


def of_place(sources: Sources, span: Span) -> Features:
    (start, end), text = span, sources.text
    before, is_listing = _before(sources, start), bool(re.search(r",\D|\n", text[start:end]))
    return {
        "is_quoted": 1.0,
        "place": start / len(text),
        "lines": math.log1p(text.count("\n", start, end)),
        "starts_line": float(not re.search(r"\w", before.rpartition("\n")[2])),
        "ends_line": float(bool(_LINE_END.match(text, end))),
        "follows_comma": float(is_listing and before.rstrip().endswith(",")),
        "precedes_comma": float(is_listing and text.startswith(",", end)),
        "holds_label": float(bool(re.search(r":\s", text[start:end]))),
    }


def cues_of(text: str, sources: Sources, span: Span | None) -> list[str]:
    """Names what a selector may learn to look for, such as the word before a total."""
    words = [_shape(word) for word in WORD.findall(text)] or [""]
    shape = re.sub(r"9+", "9", re.sub(r"[^\W\d]+", "a", _shape(text)))
    cues = [f"shape {shape[:12]}", f"first {words[0]}", f"last {words[-1]}"]
    cues += [f"holds {word}" for word in words[1:-1]]
    if span:
        index, after = sources.word_at(span[0]), sources.word_at(span[1])
        near = {"before": index - 1, "two before": index - 2, "after": after}
        cues += [
            f"{name} {_shape(sources.text[slice(*sources.words[place])])}"
            for name, place in near.items()
            if place in range(len(sources.words))
        ]
        *above, line = _before(sources, span[0]).split("\n")
        cues += [f"line {_shape(word)}" for word in WORD.findall(line)[-4:]]
        for rise, earlier in enumerate(reversed(above[-2:])):
            cues += [f"above {rise} {_shape(word)}" for word in WORD.findall(earlier)[:1]]
    return list(dict.fromkeys(cues))


def _before(sources: Sources, start: int) -> str:
    return sources.text[max(0, start - _NEARBY) : start].rpartition(BREAK)[2]


def _shape(word: str) -> str:
    return re.sub(r"\d", "9", word.lower())
