"""Weighs the model's own wordings of one value against the spans of the sources."""

import json
import math
import re
from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from rapidfuzz import fuzz

from ..answers.quoting.leaves import Leaf
from ..answers.quoting.sources import Sources, sources_of
from ..answers.quoting.spelling import DATE, TIME, bare, word_count
from ..answers.spans import Span
from ..prompt.following_up import asked_instead
from ..runtime.run import Run
from ..selection.features import Features
from ..selection.values import Value
from . import measures
from .candidates import MOST_WORDS_LOOKED_UP, Wording, candidate, is_invented, reading_of
from .spans import SpanSearch, beginnings, likeliest
from .views import View

_MOST_WORDS_SEARCHED = 48
_NEAR, _VERY_NEAR = 0.7, 0.85
_NONE_OF_THESE = math.exp(-2.3)
_MOST_KEPT = 24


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
    is_near = words <= _MOST_WORDS_SEARCHED and sources.nearest(value)[1] >= _VERY_NEAR
    return leaf.is_open and bool(words) and (words <= MOST_WORDS_LOOKED_UP or is_near)


class Contest:
    """The contest for one leaf, in the model's own place and, if it has a name, in a question."""

    def __init__(self, run: Run[Any], leaf: Leaf, own_view: View, written: Set[str]) -> None:
        self._written, self._misses = written, list[str]()
        self._run, self._leaf, self._sources = run, leaf, sources_of(run.task)
        self._is_number, self._views = not isinstance(leaf.value, str), [own_view]
        self._own_span = self._sources.find(leaf.value)
        self._all_views = [own_view, *filter(None, [self._asked_view()])]

    @property
    def tokens_read(self) -> int:
        return sum(view.tokens_read for view in self._all_views)

    async def values(self, wordings: Sequence[Wording]) -> list[Value]:
        run, sources = self._run, self._sources
        self._misses = [v.lower() for v, _ in wordings if _may_be_a_miss(v, sources)]
        asked = [self._in_words(value, is_own=not i) for i, (value, _) in enumerate(wordings)]
        views = [view for view in self._all_views if view.has_room_for("")]
        await run.gather([view.read([""]) for view in views])
        # A question that the model answers with no word of the sources tells nothing about them.
        if views[1:] and likeliest(views[1:], beginnings(sources), 1):
            self._views = views
            asked = [text if views[1].has_room_for(text) else "" for text in asked]
            await views[1].read(asked)

        entries = list(map(self._entry, wordings, asked))
        search = SpanSearch(run, sources, self._views, self._score_of, is_number=self._is_number)
        best = max(entry.score for entry in entries)
        if views and self._is_number:
            await search.among_numbers()
        elif views:
            await search.among_words(best, self._nearest())
        if not (search.found or any(entry.span for entry in entries)):
            return []  # the sources have nothing to say
        for span, found in search.found.items():
            value, quoted = self._spelling(search, span)
            found = found | self._beside_own(span)
            entries.append(_Entry(self._score(found), value, quoted, found))
        return self._weighed(entries)

    def _asked_view(self) -> View | None:
        """Asks for the value in words. An item or an argument has no name that would say which."""
        path = self._leaf.path
        if not path or not all(isinstance(step, str) for step in path):
            return None
        name = re.sub(r"[_\s]+|(?<=[a-z])(?=[A-Z])", " ", " ".join(map(str, path))).lower()
        described = "".join([f" ({p.description})" for p in self._leaf.parts if p.description][-1:])
        if not (prompt := asked_instead(self._run, f"What is the {name}?{described}")):
            return None
        prompt += self._run.tokenizer.encode(f"The {name} is")
        return View(self._run, prompt, " " if self._is_number else ' "')

    def _in_words(self, value: object, *, is_own: bool) -> str:
        """Spells a wording for the question; blank if that could not judge it fairly.

        The question does not say what form the value must have, so one that the model converted
        or worked out is judged only where it was written.
        """
        quote = self._sources.quote(value)
        if quote and self._is_number:
            return quote
        if is_own and bare(quote or "") != bare(str(value)):
            return ""
        return "" if value is None else json.dumps(str(value), ensure_ascii=False)[1:-1]

    def _entry(self, wording: Wording, in_words: str) -> _Entry:
        value, probs = wording
        span, readings = self._sources.find(value), [reading_of(value, probs)]
        readings += [view.reading(in_words) for view in self._views[1:] if in_words]
        found = {**measures.of_readings(*readings), "is_own": float(value == self._leaf.value)}
        found |= measures.of_place(self._sources, span) if span else {}
        found["is_invented"] = float(is_invented(self._run, replace(self._leaf, value=value)))
        return _Entry(self._score(found), value, span, found)

    def _nearest(self) -> Span | None:
        sources, (span, likeness) = self._sources, self._sources.nearest(self._leaf.value)
        if self._own_span:
            span, likeness = self._own_span, 1.0
        words = sources.words[sources.word_at(span[0]) : sources.word_at(span[1] - 1) + 1]
        is_of_use = words and (likeness >= _NEAR / 2 or self._leaf.must_be_quoted)
        return (words[0][0], words[:_MOST_WORDS_SEARCHED][-1][1]) if is_of_use else None

    def _beside_own(self, span: Span) -> Features:
        """Compares a span with what the model wrote, here and in the other fields."""
        text, own = self._sources.text[slice(*span)], str(self._leaf.value)
        digits = measures.of_shape(text)["digits"] - measures.of_shape(own)["digits"]
        is_taken = bare(text) in self._written and bare(text) != bare(own)
        return {
            "mends": float(self._mends(span)),
            "is_taken": float(is_taken),
            "unlikeness": abs(digits),
        }

    def _mends(self, span: Span) -> bool:
        """Tells whether a wording is a near miss of the span, and no part or extension of it."""
        quoted = " ".join(self._sources.lowered[slice(*span)].split())
        return not self._own_span and any(
            fuzz.ratio(miss, quoted) / 100 >= _NEAR and miss not in quoted and quoted not in miss
            for miss in self._misses
        )

    def _score(self, found: Features) -> float:
        return measures.score(found, is_asked=len(self._views) > 1)

    def _score_of(self, span: Span, found: Features) -> float:
        return self._score(found | self._beside_own(span))

    def _spelling(self, search: SpanSearch, span: Span) -> tuple[Any, Span]:
        """Returns a span's value, with the closing marks and commas that the model would write."""
        text, (start, end) = self._sources.text, span
        if self._is_number:
            number = json.loads(search.wording(span))
            is_whole = isinstance(self._leaf.value, int) and number == int(number)
            return int(number) if is_whole else number, span
        if text[start:end].count("(") > text[start:end].count(")") and text.startswith(")", end):
            end += 1
        marks = self._views[0].closing_marks(search.wording(span))
        end = max(end, span[1] + len(marks) * text.startswith(marks, span[1]))
        if self._leaf.must_be_quoted:
            return text[start:end], (start, end)

        def joint(gap: re.Match[str]) -> str:
            before = (start, start + gap.start())
            wants_comma = before in search.found and self._views[0].wants_comma(
                search.wording(before)
            )
            return ", " if wants_comma and "\n" in gap[0] else " "

        return re.sub(r"\s+", joint, text[start:end]), (start, end)

    def _weighed(self, entries: list[_Entry]) -> list[Value]:
        """Keeps each value once, with the cues of all its places, and gives it a confidence."""
        leaf, sources, places = self._leaf, self._sources, dict[str, list[_Entry]]()
        for entry in sorted(entries, key=lambda entry: -entry.score):
            value = entry.value
            if leaf.must_be_quoted:
                if not (value is None or sources.holds_exactly(str(value))):
                    continue
            elif value == leaf.value or _loose(value) == _loose(leaf.value):
                value = leaf.value
            places.setdefault(repr(value), []).append(entry._replace(value=value))
        fitting = [same for same in places.values() if leaf.accepts(same[0].value)]
        kept = [s for i, s in enumerate(fitting) if i < _MOST_KEPT or s[0].value == leaf.value]
        total = _NONE_OF_THESE + math.fsum(math.exp(same[0].score) for same in kept)
        values = []
        for best, *others in kept:
            found = {**best.measures, "is_own": float(best.value == leaf.value)}
            share = math.exp(best.score) / total
            values.append(value := candidate(self._run, leaf, best.value, best.span, found, share))
            more = (measures.cues_of(str(best.value), sources, other.span) for other in others)
            value["cues"] = list(dict.fromkeys(chain(value["cues"], *more)))
        return values


def _may_be_a_miss(value: object, sources: Sources) -> bool:
    """The day after a date is very like it, and is no slip."""
    return isinstance(value, str) and not any(
        f(value) for f in (sources.find, DATE.search, TIME.search)
    )


def _loose(value: object) -> object:
    """Is equal for strings that differ only in case, spacing, commas and a full stop."""
    if not isinstance(value, str):
        return value
    return re.findall(r"(?:[^\s,]|(?<=\d),(?=\d))+", value.casefold().rstrip("."))
