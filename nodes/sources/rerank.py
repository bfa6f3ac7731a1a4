"""Weighs the model's own wordings of one value against the spans of the sources.

A value that the model copied may give way to a better span. One that it converted, translated,
corrected or worked out stands, since the sources cannot speak against it.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple
from unicodedata import is_normalized

from rapidfuzz import fuzz

from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..text.extraction import Span
from ..text.unicode import BROKEN
from ..text.words import DATE, bare, word_count
from ..voting.selector.features import Features
from ..voting.selector.values import Value
from . import measures
from .candidates import Wording, as_written, behind, candidate, is_invented, is_long, reading_of
from .index import BREAK, sources_of
from .rivals import is_of_its_kind, is_whole, spans_from
from .spans import SpanSearch, beginnings, likeliest
from .views import View, asked_view

_MOST_WORDS_SEARCHED = 48
_NEAR, _VERY_NEAR = 0.7, 0.85
_NONE_OF_THESE = math.exp(-2.3)
_MOST_KEPT, _GUESSED = 24, 0.3


class _Entry(NamedTuple):
    score: float
    value: Any
    span: Span | None
    measures: Features


def is_worth_searching(run: Run[Any], leaf: Leaf) -> bool:
    """Tells whether a value was looked up, and neither composed nor chosen from a list."""
    value, sources = leaf.value, sources_of(run.task)
    if leaf.must_be_quoted or not isinstance(value, str):
        return leaf.is_open
    words = word_count(value)
    if not (leaf.is_open and is_long(value)):
        return leaf.is_open and bool(words)
    return words <= _MOST_WORDS_SEARCHED and sources.nearest(value)[1] >= _VERY_NEAR


class Contest:
    """The contest for one leaf, in the model's own place and, if it has a name, in a question."""

    def __init__(self, run: Run[Any], leaf: Leaf, own_view: View, written: Counter[str]) -> None:
        self._run, self._leaf, self._written = run, leaf, written
        self._sources = spans_from(run)
        self._is_number, self._views = not isinstance(leaf.value, str), [own_view]
        self._own_span = self._sources.find(leaf.value)
        self._all_views = [own_view, *filter(None, [asked_view(run, leaf)])]

    @property
    def tokens_read(self) -> int:
        return sum(view.tokens_read for view in self._all_views)

    async def values(self, wordings: Sequence[Wording]) -> list[Value]:
        run, sources = self._run, self._sources
        asked = [self._in_words(value, is_own=not i) for i, (value, _) in enumerate(wordings)]
        views = [view for view in self._all_views if view.has_room_for("")]
        await run.gather([view.read([""]) for view in views])
        # A question that the model answers with no word of the sources tells nothing about them.
        if views[1:] and likeliest(views[1:], beginnings(sources), 1):
            self._views = views
            asked = [text if views[1].has_room_for(text) else "" for text in asked]
            await views[1].read(asked)

        entries = list(map(self._entry, wordings, asked))
        search = SpanSearch(run, sources, self._views, self._score_of, self._leaf)
        best = max(entry.score for entry in entries)
        if views and self._is_number:
            await search.among_numbers()
        elif views:
            await search.among_words(best, self._nearest())
        if not (search.found or any(entry.span for entry in entries)):
            return []  # the sources have nothing to say
        for span, found in search.found.items():
            value, quoted = search.value_of(span)
            found = found | self._beside_own(span)
            entries.append(_Entry(self._score(found), value, quoted, found))
        is_lone, rest = len(self._views) == 1, _NONE_OF_THESE
        if is_lone and not self._own_span:  # the model guessed, and may have had many more guesses
            rest = max(rest, math.e * (1 - sum(math.prod(probs) for _, probs in wordings)))
        if not self._leaf.must_be_quoted:
            others = (one for one in entries[1:] if not one.span or is_whole(one.span, sources))
            entries[1:] = [one for one in others if is_of_its_kind(one.value, self._leaf.value)]
        values = self._weighed(entries, rest)
        [written] = as_written(run, self._leaf, wordings[:1])
        own = next((one for one in values if one["measures"].get("is_own")), written)
        if self._leaf.must_be_quoted and own is written:
            return values
        others = [one for one in values if one is not own]
        if not self._may_give_way(wordings[0][1]):
            own["confidence"], own["source"] = written["confidence"], written["source"]
            return behind(own, others)
        rivals = [one for one in others if one["source"] or one["value"] is None]
        return [*behind(own, [one for one in others if one not in rivals]), *rivals]

    def _may_give_way(self, probs: Sequence[float]) -> bool:
        """Tells whether the model copied its value, or guessed at a date."""
        is_a_guess = DATE.fullmatch(str(self._leaf.value)) and math.prod(probs) < _GUESSED
        # Spans are read as they are printed, so one that the model had to decode has no fair rival.
        quote = self._sources.text[slice(*self._own_span)] if self._own_span else ""
        is_decoded = quote != self._leaf.value and (
            BROKEN.search(quote) or not is_normalized("NFKC", quote)
        )
        return bool((quote and not is_decoded) or is_a_guess)

    def _is_at_its_own_place(self, span: Span | None) -> bool:
        """Tells whether a span is what the model read its value from, such as 27.50 in (27.50)."""
        if not (span and (own := self._own_span)):
            return False
        return span == own or (self._is_number and span[0] < own[1] and own[0] < span[1])

    def _in_words(self, value: object, *, is_own: bool) -> str:
        """Spells a wording for the question; blank if that could not judge it fairly.

        The question does not say what form the value must have. So one that the model converted is
        spelt as its source, and one that it worked out is judged only where it was written.
        """
        quote = self._sources.quote(value)
        if is_own and not quote:
            return ""
        if quote and not _is_respelt(quote, value):
            value = " ".join(quote.split())
        return "" if value is None else json.dumps(str(value), ensure_ascii=False)[1:-1]

    def _entry(self, wording: Wording, in_words: str) -> _Entry:
        value, probs = wording
        span, readings = self._sources.find(value), [reading_of(value, probs)]
        readings += [view.reading(in_words) for view in self._views[1:] if in_words]
        found = {**measures.of_readings(*readings), "is_own": float(value == self._leaf.value)}
        # What looks like a label may be a part of the value, as "Re:" is of a subject.
        found |= measures.of_place(self._sources, span) | {"holds_label": 0.0} if span else {}
        found["is_elsewhere"] = self._is_elsewhere(value)
        found["is_invented"] = float(is_invented(self._run, self._leaf, value))
        # Where a value may be absent, a model tends to repeat another field's.
        is_repeated = isinstance(value, str) and self._written[bare(value)] > 1
        found["is_taken"] = float(is_repeated and self._leaf.accepts(None))
        return _Entry(self._score(found), value, span, found)

    def _nearest(self) -> Span | None:
        sources, own = self._sources, self._own_span
        span, likeness = (own, 1.0) if own else sources.nearest(self._leaf.value)
        words = sources.words[sources.word_at(span[0]) : sources.word_at(span[1] - 1) + 1]
        words = [word for word in words if BREAK not in sources.text[words[0][0] : word[1]]]
        is_of_use = words and (likeness >= _NEAR / 2 or self._leaf.must_be_quoted)
        return (words[0][0], words[:_MOST_WORDS_SEARCHED][-1][1]) if is_of_use else None

    def _beside_own(self, span: Span) -> Features:
        """Compares a span with what the model wrote, here and in the other fields."""
        text, own = self._sources.text[slice(*span)], str(self._leaf.value)
        digits = measures.of_shape(text)["digits"] - measures.of_shape(own)["digits"]
        is_own = bare(text) == bare(own)
        is_taken = self._written[bare(text)] > is_own and (not is_own or self._leaf.accepts(None))
        return {
            "mends": float(self._mends(span)),
            "is_taken": float(is_taken),
            "is_elsewhere": self._is_elsewhere(text),
            "unlikeness": abs(digits),
        }

    def _is_elsewhere(self, value: object) -> float:
        """Tells whether a value differs from the model's copied one by more than its ends."""
        own, other = bare(str(self._leaf.value)), bare(str(value))
        is_the_same = own == other if self._is_number else own in other or other in own
        return float(bool(self._own_span) and not is_the_same)

    def _mends(self, span: Span) -> bool:
        """Tells whether a span is nearly the value, if that should be a quotation and is none."""
        if self._own_span or not self._leaf.must_be_quoted:
            return False
        quoted, own = self._sources.lowered[slice(*span)], str(self._leaf.value).lower()
        return fuzz.ratio(own, quoted) / 100 >= _NEAR and own not in quoted and quoted not in own

    def _score(self, found: Features) -> float:
        return measures.score(found, is_asked=len(self._views) > 1)

    def _score_of(self, span: Span, found: Features) -> float:
        return self._score(found | self._beside_own(span))

    def _weighed(self, entries: list[_Entry], rest: float) -> list[Value]:
        """Keeps each value once, with the cues of all its places, and shares out all but `rest`."""
        leaf, sources, places = self._leaf, self._sources, dict[str, list[_Entry]]()
        for entry in sorted(entries, key=lambda entry: -entry.score):
            value = entry.value
            if leaf.must_be_quoted:
                if not (value is None or sources.holds_exactly(str(value))):
                    continue
            elif _is_respelt(value, leaf.value) or self._is_at_its_own_place(entry.span):
                value = leaf.value
            places.setdefault(repr(value), []).append(entry._replace(value=value))
        fitting = [same for same in places.values() if leaf.accepts(same[0].value)]
        kept = [s for i, s in enumerate(fitting) if i < _MOST_KEPT or s[0].value == leaf.value]
        total = rest + math.fsum(math.exp(same[0].score) for same in kept)
        values = []
        for best, *others in kept:
            found = {**best.measures, "is_own": float(best.value == leaf.value)}
            share = math.exp(best.score) / total
            values.append(
                value := candidate(self._run, leaf, best.value, sources, best.span, found, share)
            )
            more = (measures.cues_of(str(best.value), sources, other.span) for other in others)
            value["cues"] = list(dict.fromkeys(chain(value["cues"], *more)))
        return values


def _is_respelt(value: object, other: object) -> bool:
    are_strings = isinstance(value, str) and isinstance(other, str)
    return value == other or (are_strings and bare(str(value)) == bare(str(other)) != "")
