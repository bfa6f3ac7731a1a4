"""Reports what the sources say of a finished text. It needs no model."""

import math
from collections.abc import Sequence
from typing import Any

from ..formats import Start, format_of
from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..runtime.state import Evidence, Field
from ..voting.selector.apply import applicable
from ..voting.selector.model import Selector
from ..voting.selector.values import Value, field_of
from .candidates import as_written
from .index import sources_of
from .splice import Placed

_TRUST_IN_AN_UNSUPPORTED_FACT, _MOST_FACTS_COUNTED = 0.5, 3


def evidence_of(
    run: Run[Any], pieces: Sequence[str], probs: Sequence[float], start: Start
) -> Evidence:
    """Describes a text as the model wrote it: its values, or else its words. It may block."""
    form, placed = format_of(run.task), Placed(pieces)
    if leaves := form.leaves(run, placed.text):
        spelt = ((leaf, placed.tokens_of(leaf.start, leaf.end)) for leaf in leaves)
        own = [(leaf, [(leaf.value, probs[at.start : at.stop])]) for leaf, at in spelt]
        by_leaf = [(leaf, as_written(run, leaf, wordings)) for leaf, wordings in own]
        return of_candidates(run, placed, probs, start, by_leaf)
    if not form.is_in_words(run, placed.text):
        return {}
    unsupported = sources_of(run.task).unsupported(placed.text)
    evidence = Evidence(unsupported=unsupported) if unsupported else Evidence()
    if run.settings.grounding == "prefer" and (unsupported or form.calls_tools):
        # In a turn with tools, what is in doubt is whether to call, and not the wording.
        own = start.chance if form.calls_tools else form.probability(probs, start)
        doubts = min(len(unsupported), _MOST_FACTS_COUNTED)
        evidence["confidence"] = own * _TRUST_IN_AN_UNSUPPORTED_FACT**doubts
    return evidence


def of_candidates(
    run: Run[Any],
    placed: Placed,
    probs: Sequence[float],
    start: Start,
    by_leaf: Sequence[tuple[Leaf, list[Value]]],
) -> Evidence:
    """Chooses each field's value. The text is as sure as its structure and all its fields."""
    selector = field_selector(run)
    fields = {leaf.pointer: reported(leaf, values, selector) for leaf, values in by_leaf}
    candidates = {leaf.pointer: values for leaf, values in by_leaf}
    evidence = Evidence(fields=fields, candidates=candidates)
    if run.settings.grounding == "prefer":
        inside = {i for leaf, _ in by_leaf for i in placed.tokens_of(leaf.start, leaf.end)}
        structure = math.prod(prob for place, prob in enumerate(probs) if place not in inside)
        values = math.prod(field["confidence"] for field in fields.values())
        evidence["confidence"] = start.chance * structure * values
    return evidence


def reported(leaf: Leaf, values: Sequence[Value], selector: Selector | None) -> Field:
    if selector:
        return selector._field(leaf.pointer, values)
    return field_of(values, [value["confidence"] for value in values], None)


def field_selector(run: Run[Any]) -> Selector | None:
    """Returns the run's selector, if it was fitted on the fields of this kind of answer."""
    selector = run.strategies.selector
    return applicable(selector, run.settings, run.task) if selector and selector.by_field else None
