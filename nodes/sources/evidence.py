"""Describes a finished text without the model: its values' sources, features and confidence.

Stored selectors weigh features and cues by name, so a name must keep its meaning.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..decoding.transcript import Pieces
from ..decoding.valleys import geometric_mean
from ..formats import Start, format_of
from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..runtime.state import Evidence, Field
from ..text import Span
from ..text.words import WORD, WORDS_OF_A_PHRASE, word_count
from ..voting.selector.features import Features, floored_log
from ..voting.selector.model import applicable
from ..voting.selector.values import Value, field_of
from .ids import is_invented
from .index import BREAK, Sources, sources_of
from .scorer import Likelihood

_TRUST_IN_AN_INVENTED_ID, _TRUST_IN_UNSUPPORTED_FACTS = 0.2, 0.5
_LINE_END = re.compile(rf"[^\w\n{BREAK}]*(?:[\n{BREAK}]|\Z)")


class Written(NamedTuple):
    """A value that the model wrote, with the probabilities of its tokens."""

    value: Any
    probs: Sequence[float]

    @property
    def likelihood(self) -> Likelihood:
        logs = list(map(floored_log, self.probs))
        end = logs.pop() if len(logs) > 1 else 0.0  # the last token closes the value
        return Likelihood(math.fsum(logs) / max(1, word_count(str(self.value))) ** 0.5, 0.0, end)


def written_at(leaf: Leaf, text: Pieces, probs: Sequence[float]) -> Written:
    return Written(leaf.value, [probs[place] for place in text.tokens_of(leaf.start, leaf.end)])


def is_long(value: object) -> bool:
    """Returns True for a string that is long enough to be composed rather than looked up."""
    return isinstance(value, str) and word_count(value) > WORDS_OF_A_PHRASE


def evidence_of(
    run: Run[Any], pieces: Sequence[str], probs: Sequence[float], start: Start
) -> Evidence:
    """Describes a text as the model wrote it: its values, or else its words. It may block."""
    form, text = format_of(run.task), Pieces(pieces)
    if leaves := form.leaves(run, text.text):
        own = {leaf: as_written(run, leaf, [written_at(leaf, text, probs)]) for leaf in leaves}
        return evidence_of_fields(run, text, probs, start, own)
    if not form.is_in_words(run, text.text):
        return {}
    unsupported = sources_of(run.task).unsupported(text.text)
    evidence = Evidence(unsupported=unsupported) if unsupported else Evidence()
    if run.settings.grounding == "prefer" and (unsupported or form.calls_tools):
        # In a turn with tools, what is in doubt is whether to call, and not the wording.
        own = start.chance if form.calls_tools else form.probability(probs, start)
        evidence["confidence"] = own * (_TRUST_IN_UNSUPPORTED_FACTS if unsupported else 1.0)
    return evidence


def evidence_of_fields(
    run: Run[Any],
    text: Pieces,
    probs: Sequence[float],
    start: Start,
    candidates: Mapping[Leaf, list[Value]],
) -> Evidence:
    """Chooses each field's value. The confidence is that of the structure times each field's."""
    by_pointer = {leaf.pointer: values for leaf, values in candidates.items()}
    fields = {pointer: _chosen(run, pointer, values) for pointer, values in by_pointer.items()}
    evidence = Evidence(fields=fields, candidates=by_pointer)
    if run.settings.grounding == "prefer":
        inside = {place for leaf in candidates for place in text.tokens_of(leaf.start, leaf.end)}
        structure = math.prod(prob for place, prob in enumerate(probs) if place not in inside)
        values = math.prod(field["confidence"] for field in fields.values())
        evidence["confidence"] = start.chance * structure * values
    return evidence


def _chosen(run: Run[Any], pointer: str, values: Sequence[Value]) -> Field:
    """Lets the run's selector choose, if it was fitted on the fields of this kind of answer."""
    selector = run.strategies.selector
    if selector and selector.by_field and applicable(selector, run.settings, run.task):
        return selector._field(pointer, values)
    return field_of(values, [value["confidence"] for value in values], None)


def as_written(run: Run[Any], leaf: Leaf, written: Sequence[Written]) -> list[Value]:
    """Makes candidates whose confidence is their own probability. The first stays the best."""
    sources, values = sources_of(run.task), list[Value]()
    for one in written:
        (value, probs), span = one, sources.find(one.value)
        # Any one wording of a composed text is unlikely, so its tokens are averaged.
        confidence = geometric_mean(probs) if is_long(value) and not span else math.prod(probs)
        found = likelihood_features(one.likelihood) | {"is_own": float(not values)}
        values.append(candidate(run, replace(leaf, value=value), sources, span, found, confidence))
    return ranked_below(values[0], values[1:])


def ranked_below(own: Value, others: Sequence[Value]) -> list[Value]:
    """Lists `own` first. The others are scaled to stay below it, and the sum to at most 1."""
    shares, most = [one["confidence"] for one in others] or [0.0], own["confidence"]
    scale = min(1.0, most / (max(shares) or 1), (1 - most) / (sum(shares) or 1))
    below = math.nextafter(most, 0)
    return [own, *({**v, "confidence": min(below, v["confidence"] * scale)} for v in others)]


def candidate(
    run: Run[Any],
    leaf: Leaf,
    sources: Sources,
    span: Span | None,
    found: Features,
    confidence: float,
) -> Value:
    """Makes the leaf's value a candidate, with the features and cues that a selector reads."""
    text = leaf.value if isinstance(leaf.value, str) else json.dumps(leaf.value)
    found = found | shape_features(text) | (place_features(sources, span) if span else {})
    invented = not span and is_invented(leaf, sources_of(run.task), run.settings.tools)
    found["is_invented"] = float(invented)
    if invented and run.settings.grounding == "prefer":
        confidence *= _TRUST_IN_AN_INVENTED_ID
    return Value(
        value=leaf.value,
        source=sources.text[slice(*span)] if span else None,
        confidence=confidence,
        measures={name: round(size, 3) for name, size in found.items() if size},
        cues=cues_of(text, sources, span),
    )


def likelihood_features(own: Likelihood, asked: Likelihood | None = None) -> Features:
    """Names a value's likelihood where the model wrote it, and as the reply to a question."""
    both = {"own": own, "asked": asked or own}
    return {f"{key}_{name}": size for key in both for name, size in both[key]._asdict().items()}


def shape_features(text: str) -> Features:
    digits = sum(map(str.isdigit, text)) / max(1, len(text))
    return {"length": math.log1p(word_count(text)), "digits": digits}


def place_features(sources: Sources, span: Span) -> Features:
    (start, end), text = span, sources.text
    before, is_listing = sources.before(start), bool(re.search(r",\D|\n", text[start:end]))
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
        *above, line = sources.before(span[0]).split("\n")
        cues += [f"line {_shape(word)}" for word in WORD.findall(line)[-4:]]
        for rise, earlier in enumerate(reversed(above[-2:])):
            cues += [f"above {rise} {_shape(word)}" for word in WORD.findall(earlier)[:1]]
    return list(dict.fromkeys(cues))


def _shape(word: str) -> str:
    return re.sub(r"\d", "9", word.lower())
