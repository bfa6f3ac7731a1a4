"""Searches the sources for the spans that could be one value.

Spans begin where the model would begin, and grow a few words a pass for as long as they could still
win. The leaders are then tried from earlier starts, since a small model tends to begin late.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..text.extraction import Span
from ..voting.selector.features import Features
from . import measures
from .index import BREAK, Sources
from .views import View

_MOST_STARTS, _MOST_NUMBERS, _LEAST_OPENING = 6, 12, 0.02
_WORDS_A_PASS = (2, 4, 6, 6, 8, 8, 8, 8, 8, 8, 8, 8)
_LEADERS, _MARGIN, _MOST_WORDS_ADDED = 2, 3.0, 20
_FARTHEST_START, _LONG, _LONGEST_TOKEN = 60, 7, 24
_LEAST_GOING_ON = math.log(0.05)
_SIGN = re.compile(r"(?<!\w)[-+#@/(]\Z")


class SpanSearch:
    """The search for one value. `found` has the measures of every span that was read to its end."""

    def __init__(
        self,
        run: Run[Any],
        sources: Sources,
        views: Sequence[View],
        score: Callable[[Span, Features], float],
        leaf: Leaf,
    ) -> None:
        self._run, self._sources, self._views, self._score = run, sources, views, score
        self._leaf, self._is_number = leaf, not isinstance(leaf.value, str)
        self.found: dict[Span, Features] = {}

    def wording(self, span: Span) -> str:
        """Spells a span as it would stand in JSON, without quotes."""
        if self._is_number:
            return f"{self._sources.numbers[span][0]:f}"
        return self.as_quoted(span)

    def as_quoted(self, span: Span) -> str:
        text = self._sources.text[slice(*span)]
        return json.dumps(" ".join(text.split()), ensure_ascii=False)[1:-1]

    def value_of(self, span: Span) -> tuple[Any, Span]:
        """Returns a span's value, with the closing marks and commas that the model would write."""
        text, (start, end) = self._sources.text, span
        if self._is_number:
            number = json.loads(self.wording(span))
            is_whole = isinstance(self._leaf.value, int) and number == int(number)
            return int(number) if is_whole else number, span
        if text[start:end].count("(") > text[start:end].count(")") and text.startswith(")", end):
            end += 1
        marks = self._views[0].closing_marks(self.wording(span))
        end = max(end, span[1] + len(marks) * text.startswith(marks, span[1]))
        if self._leaf.must_be_quoted:
            return text[start:end], (start, end)

        def joint(gap: re.Match[str]) -> str:
            before = (start, start + gap.start())
            wants_comma = before in self.found and self._views[0].wants_comma(self.wording(before))
            return ", " if wants_comma and "\n" in gap[0] else " "

        return re.sub(r"\s+", joint, text[start:end]), (start, end)

    async def among_numbers(self) -> None:
        spelt = {span: self.wording(span) for span, found in self._sources.numbers.items() if found}
        await self._read(likeliest(self._views, spelt, _MOST_NUMBERS))

    async def among_words(self, best: float, own: Span | None) -> None:
        """Searches, given the score of the model's own value and the span that is nearest to it."""
        sources = self._sources
        # For each start: how far it has been read, and the end that it was begun for.
        growing = {s: (s, e) for s, e in likeliest(self._views, beginnings(sources), _MOST_STARTS)}
        if own:
            growing[own[0]] = own
        # Once it copies, a model may go on to the end of the text.
        longest = _MOST_WORDS_ADDED + (len(sources.words_between(*own)) if own else 0)
        tried = set(growing)
        for pass_number, words in enumerate(_WORDS_A_PASS):
            ahead = {
                start: self._ends_after(reached, words if start != reached else 2)
                for start, (reached, _) in growing.items()
            }
            if own and not pass_number:
                ahead[own[0]] = [end for _, end in sources.words_between(*own)]
            await self._read([(start, end) for start, ends in ahead.items() for end in ends])
            scores = {span: self._score(span, found) for span, found in self.found.items()}
            least = max([best, *scores.values()]) - _MARGIN
            growing = {
                start: (ends[-1], growing[start][1])
                for start, ends in ahead.items()
                if len(sources.words_between(start, ends[-1]) if ends else ()) in range(1, longest)
                and self._hope((start, ends[-1]), growing[start][1]) > least
            }
            for leader in sorted(scores, key=scores.__getitem__, reverse=True)[:_LEADERS]:
                if scores[leader] > least and leader[0] not in growing.keys() - {own and own[0]}:
                    earlier = set(self._starts_before(*leader)) - tried
                    growing |= {start: (start, leader[1]) for start in sorted(earlier)}
                    tried |= earlier
            if not growing:
                return

    async def _read(self, spans: Sequence[Span]) -> None:
        # In words, the model writes a number as the source does.
        ways = list(zip(self._views, (self.wording, self.as_quoted), strict=False))
        spans = [s for s in spans if all(view.has_room_for(spell(s)) for view, spell in ways)]
        await self._run.gather([view.read(map(spell, spans)) for view, spell in ways])
        for span in spans:
            readings = (view.reading(spell(span)) for view, spell in ways)
            self.found[span] = measures.of_readings(*readings)
            self.found[span] |= measures.of_place(self._sources, span)

    def _ends_after(self, reached: int, count: int) -> list[int]:
        """Lists the next word ends. They stop at a line's end, where the model may well stop."""
        text, first, ends = self._sources.text, self._sources.word_at(reached), list[int]()
        for begin, end in self._sources.words[first : first + count]:
            gap = text[ends[-1] if ends else reached : begin]
            if BREAK in gap or (ends and "\n" in gap):
                break
            ends.append(end)
        return ends

    def _hope(self, span: Span, aim: int) -> float:
        """Estimates the best score of a longer span, by a sure copy up to `aim` and a sure end."""
        if not (found := self.found.get(span)):
            return -math.inf
        going_on = [view.going_on(self.wording(span)) for view in self._views]
        if fmean(going_on) < _LEAST_GOING_ON and span[1] >= aim:
            return -math.inf
        read = len(self._sources.words_between(*span))
        shrink = (read / max(read + 2, len(self._sources.words_between(span[0], aim)))) ** 0.5
        # The model's doubt of an earlier start says little, if it then reads on into a long leader.
        if span[1] < aim and len(self._sources.words_between(span[0], aim)) >= _LONG:
            shrink /= 2
        hoped = {**found, "precedes_comma": 0.0}
        for name, leaving in zip(("own", "asked"), going_on, strict=False):
            hoped |= {f"{name}_copy": (found[f"{name}_copy"] + leaving / read**0.5) * shrink}
            hoped |= {f"{name}_goes_on": found[f"{name}_goes_on"] + leaving, f"{name}_end": 0.0}
        return self._score(span, hoped)

    def _starts_before(self, start: int, end: int) -> Iterator[int]:
        """Yields a sign before a span, the word before it, and the nearest start of a line."""
        text = self._sources.text
        if _SIGN.search(text, max(0, start - 2), start):
            yield start - 1
        floor = max(start - _FARTHEST_START, text.rfind(BREAK, 0, start) + 1)
        if before := self._sources.words_between(floor, start):
            line = max(text.rfind(mark, 0, before[-1][0]) for mark in ("\n", BREAK)) + 1
            if is_same_line := "\n" not in text[before[-1][1] : start]:
                yield before[-1][0]
            words = len(self._sources.words_between(start, end))
            if line >= floor and words > (1 if is_same_line else 2):
                yield self._sources.words_between(line, start)[0][0]


@lru_cache(maxsize=8)
def beginnings(sources: Sources) -> dict[Span, str]:
    return {span: sources.lowered[span[0] : span[0] + _LONGEST_TOKEN] for span in sources.words}


def likeliest(views: Sequence[View], lowered: dict[Span, str], most: int) -> list[Span]:
    """Returns the spans whose beginnings the views' likeliest first tokens spell, best first."""
    chances: dict[Span, float] = {}
    for piece, prob in (opening for view in views for opening in view.openings()):
        if prob >= _LEAST_OPENING and (piece := piece.strip().lower()):
            begun = [span for span, text in lowered.items() if text.startswith(piece)]
            for span in begun:
                chances[span] = chances.get(span, 0.0) + prob / len(begun) ** 0.5
    return sorted(chances, key=chances.__getitem__, reverse=True)[:most]
