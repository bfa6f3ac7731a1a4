"""Searches the sources for the spans that could be one value.

A span starts where the model's likeliest first tokens occur, and grows while it could still win.
The best span is also tried from earlier starts, since a small model tends to start late.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..text import Span
from ..voting.selector.features import Features, floored_log
from .evidence import likelihood_features, place_features
from .index import BREAK, CONTEXT_LENGTH, MAX_VALUE_LENGTH, Sources
from .scorer import LINE_JOINS, Scorer

NEGLIGIBLE = 0.05
"""No search follows an option whose probability, or ratio to the best option's, is below this."""
MAX_CANDIDATES = 24
_SIGN = re.compile(r"(?<!\w)[-+#@/(]\Z")


@dataclass
class SpanSearch:
    """The search for one leaf's value. `found` has the features of each span that was scored."""

    _run: Run[Any]
    _leaf: Leaf
    _sources: Sources
    _scorers: Sequence[Scorer]
    _score: Callable[[Features], float]
    _features_of_text: Callable[[str], Features]
    found: dict[Span, Features] = field(default_factory=dict)

    async def run(self, to_beat: float) -> None:
        """Scores the likeliest numbers, or grows spans while they could come near `to_beat`."""
        sources, own = self._sources, self._leaf.value
        if not isinstance(own, str):
            await self._read(likeliest(self._scorers, self._numbers_starting_with))
            return
        starts = likeliest(self._scorers, sources.words_starting_with)
        spans = [span for start, _ in starts for span in self._longer(start, start)]
        near, tried = sources.find(own) or sources.nearest(own)[0], set[Span]()
        for start, end in sources.words[sources.word_at(near[0]) :][:1]:
            spans += self._prefixes(start, max(end, near[1]))
        while spans := sorted(set(spans) - tried):
            tried.update(spans)
            await self._read(spans)
            scores = {span: self._score(found) for span, found in self.found.items()}
            least = max([to_beat, *scores.values()]) + math.log(NEGLIGIBLE)
            longest = dict(spans).items()  # for each start
            growing = [span for span in longest if self._score_if_longer(span) > least]
            spans = [longer for span in growing for longer in self._longer(*span)]
            if scores and scores[best := max(scores, key=scores.__getitem__)] > least:
                earlier = self._starts_before(best[0])
                spans += [span for start in earlier for span in self._prefixes(start, best[1])]

    def value_of(self, span: Span) -> tuple[Any, Span]:
        """Returns a span's value, with the closing marks and commas that the model would write."""
        text, (start, end), own = self._sources.text, span, self._scorers[0]
        if not isinstance(self._leaf.value, str):
            number = json.loads(self._as_json(span))
            is_integer = isinstance(self._leaf.value, int) and number == int(number)
            return int(number) if is_integer else number, span
        closings = (own.ends_value(piece) for piece, _ in own.after(self._as_json(span)))
        marks = next((found[0][:-1].rstrip(", ") for found in closings if found), "")
        marks = ")" if text.count("(", *span) > text.count(")", *span) else marks
        end += len(marks) if text.startswith(marks, end) else 0

        def joint(gap: re.Match[str]) -> str:
            line = (start, start + gap.start())
            tokens = own.after(self._as_json(line)) if "\n" in gap[0] and line in self.found else []
            piece = next((piece for piece, _ in tokens if not own.ends_value(piece)), "")
            return ", " if piece in LINE_JOINS else " "

        quote = text[start:end]
        return quote if self._leaf.must_be_quoted else re.sub(r"\s+", joint, quote), (start, end)

    def _numbers_starting_with(self, piece: str) -> list[Span]:
        numbers = self._sources.numbers.items()
        return [span for span, values in numbers if values and f"{values[0]:f}".startswith(piece)]

    def _as_json(self, span: Span) -> str:
        is_text = isinstance(self._leaf.value, str)
        return self._as_text(span) if is_text else f"{self._sources.numbers[span][0]:f}"

    def _as_text(self, span: Span) -> str:
        return escaped(self._sources.text[slice(*span)])

    async def _read(self, spans: Sequence[Span]) -> None:
        # In reply to a question, the model writes a number as the source does.
        ways = list(zip(self._scorers, (self._as_json, self._as_text), strict=False))
        spans = [span for span in spans if all(scorer.fits(spell(span)) for scorer, spell in ways)]
        await self._run.gather([scorer.read(map(spell, spans)) for scorer, spell in ways])
        for span in spans:
            found = likelihood_features(*(one.likelihood(spell(span)) for one, spell in ways))
            found |= self._features_of_text(self._sources.text[slice(*span)])
            self.found[span] = found | place_features(self._sources, span)

    def _score_if_longer(self, span: Span) -> float:
        """Estimates the score of a longer span: the model goes on, and then surely ends."""
        # Once it copies, a model may go on to the end of the text.
        if span not in self.found or span[1] - span[0] > len(self._leaf.value) + CONTEXT_LENGTH:
            return -math.inf
        found = self.found[span] | {"precedes_comma": 0.0}
        for key in ("own", "asked"):
            found[f"{key}_end"] = floored_log(1 - math.exp(found[f"{key}_end"]))
        return self._score(found)

    def _prefixes(self, start: int, end: int) -> list[Span]:
        """Lists the spans from `start` to the end of each word that begins before `end`."""
        words = self._sources.words_between(start, min(end, start + MAX_VALUE_LENGTH))
        return [(start, stop) for _, stop in words if BREAK not in self._sources.text[start:stop]]

    def _longer(self, start: int, end: int) -> list[Span]:
        """Lists longer spans, up to twice the words or a line's end, where a value often stops."""
        spans = self._prefixes(start, len(self._sources.text))
        count = sum(stop <= end for _, stop in spans)
        longer, text = spans[count : 2 * count + 2], self._sources.text
        return [span for span in longer if "\n" not in text[longer[0][1] : span[1]]]

    def _starts_before(self, start: int) -> Iterator[int]:
        """Yields where a sign before `start` begins, the word before it, and that word's line."""
        sources, before = self._sources, self._sources.before(start)
        if _SIGN.search(before):
            yield start - 1
        if words := sources.words_between(start - len(before), start):
            if "\n" not in sources.text[words[-1][1] : start]:
                yield words[-1][0]
            firsts = [word for word in words if place_features(sources, word)["starts_line"]]
            yield from (first for first, _ in firsts[-1:])


def escaped(text: str) -> str:
    """Spells a text on one line, as it would stand between the quotes of a JSON string."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False)[1:-1]


def likeliest(scorers: Iterable[Scorer], starting_with: Callable[[str], list[Span]]) -> list[Span]:
    """Returns the spans that start with a likely first token of the value, best first."""
    chances = Counter[Span]()
    for piece, prob in (token for scorer in scorers for token in scorer.after("")):
        if piece.strip() and (spans := starting_with(piece.strip().lower())):
            chances.update(dict.fromkeys(spans, prob / len(spans) ** 0.5))
    return [span for span, chance in chances.most_common(MAX_CANDIDATES) if chance >= NEGLIGIBLE]
