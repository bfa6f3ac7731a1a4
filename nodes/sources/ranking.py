"""Ranks what the model wrote for one value against the spans of the sources.

A value that the model copied may lose to a better span. One that it converted, translated,
corrected or worked out always stays first, since the sources are no evidence against it.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from unicodedata import is_normalized

from rapidfuzz import fuzz

from ..formats.leaves import Leaf
from ..runtime.run import Run
from ..text import Span
from ..text.dates import DATE
from ..text.notation import BROKEN
from ..text.words import FEW_WORDS, WORD, bare
from ..voting.selector.features import Features
from ..voting.selector.values import Value
from . import evidence
from .evidence import Written, candidate, likelihood_features, place_features, shape_features
from .index import MAX_VALUE_LENGTH, documents_of, sources_of
from .scorer import Scorer, question_scorer
from .spans import MAX_CANDIDATES, NEGLIGIBLE, SpanSearch, escaped, likeliest

# A candidate's log weight is the weighted sum of its features. `is_own` is the lead that it needs
# over the model's own value. With a question, the weights of likelihood and layout are rounded from
# a conditional logit over the design rows of benchmarks/extraction.py and harm.py.
_WEIGHTS = {
    **{"own_copy": 1.2, "own_goes_on": 0.4, "own_end": 0.95, "is_own": 1.0},
    **{"is_quoted": 0.5, "mends": 4.0, "is_elsewhere": -0.6, "is_taken": -1.5, "unlikeness": -1.5},
}
_WEIGHTS_WITH_A_QUESTION = _WEIGHTS | {
    **{"own_copy": 0.25, "own_goes_on": 0.15, "own_end": 0.6, "is_own": 0.6},
    **{"asked_copy": 0.6, "asked_goes_on": 0.5, "asked_end": 0.75},
    **{"follows_comma": -2.6, "precedes_comma": -0.3, "holds_label": -2.0},
    **{"lines": 1.7, "starts_line": 0.35, "ends_line": -0.5},
}
_SIMILAR = 0.7
_PROB_OF_A_GUESS = 0.3


class _Option(NamedTuple):
    value: Any
    span: Span | None
    found: Features


def may_be_a_span(run: Run[Any], leaf: Leaf) -> bool:
    """Returns False for a value that is empty, composed, or chosen from a list."""
    value = leaf.value
    if leaf.must_be_quoted or not (leaf.is_open and isinstance(value, str)):
        return leaf.is_open
    if not evidence.is_long(value):
        return bool(WORD.search(value))
    return len(value) <= MAX_VALUE_LENGTH and sources_of(run.task).nearest(value)[1] >= _SIMILAR


class Ranking:
    """Ranks the candidates for `leaf`. `taken` counts the `bare` values of all leaves."""

    def __init__(self, run: Run[Any], leaf: Leaf, scorer: Scorer, taken: Counter[str]) -> None:
        self._run, self._leaf, self._taken = run, leaf, taken
        self._sources = documents_of(run)
        self._own_span, self._weights = self._sources.find(leaf.value), _WEIGHTS
        self.scorers = [scorer, *filter(None, [question_scorer(run, leaf)])]

    async def values(self, written: Sequence[Written]) -> list[Value]:
        """Ranks `written`, whose first is the own value, and the spans. [] if none is quoted."""
        leaf, (own, *others) = self._leaf, await self._options(written)
        if not any(option.span for option in (own, *others)):
            return []
        values = self._shared_out([own, *filter(self._may_compete, others)])
        [plain] = evidence.as_written(self._run, leaf, written[:1])
        kept = next((value for value in values if value["measures"].get("is_own")), plain)
        if leaf.must_be_quoted and kept is plain:
            return values
        values = [value for value in values if value is not kept]
        if not self._may_lose(written[0]):
            kept["confidence"], kept["source"] = plain["confidence"], plain["source"]
            return evidence.ranked_below(kept, values)
        rivals = [value for value in values if value["source"] or value["value"] is None]
        return [*evidence.ranked_below(kept, [v for v in values if v not in rivals]), *rivals]

    async def _options(self, written: Sequence[Written]) -> list[_Option]:
        leaf, sources, scorers = self._leaf, self._sources, self.scorers
        await self._run.gather([scorer.read([""]) for scorer in scorers])
        replies = [self._as_a_reply(value) for value, _ in written]
        # A question that the model answers with no word of the sources tells nothing about them.
        if likeliest(scorers[1:], sources.words_starting_with):
            self._weights = _WEIGHTS_WITH_A_QUESTION
            await scorers[1].read(filter(scorers[1].fits, replies))
        else:
            scorers = scorers[:1]
        options = []
        for one, reply in zip(written, replies, strict=True):
            asked = [s.likelihood(reply) for s in scorers[1:] if reply and s.fits(reply)]
            value, found = one.value, likelihood_features(one.likelihood, *asked)
            found |= self._beside_own(str(value)) | {"is_own": float(value == leaf.value)}
            if span := sources.find(value):  # a "label" may be its own, as "Re:" is a subject's
                found |= place_features(sources, span) | {"holds_label": 0.0}
            options.append(_Option(value, span, found))
        search = SpanSearch(self._run, leaf, sources, scorers, self._score, self._beside_own)
        await search.run(to_beat=max(self._score(option.found) for option in options))
        return options + [_Option(*search.value_of(at), f) for at, f in search.found.items()]

    def _as_a_reply(self, value: object) -> str:
        """Spells a value for the question, which does not say what form the value must have.

        So a converted value is spelt as in its source. One that the model worked out is left blank.
        """
        quote = self._sources.quote(value)
        if value is None or (value == self._leaf.value and not quote):
            return ""
        return escaped(quote if quote and not _is_respelt(quote, value) else str(value))

    def _beside_own(self, text: str) -> Features:
        """Compares a text with the model's own value, and with those of the other fields."""
        leaf, own = self._leaf, str(self._leaf.value)
        shorter, longer = sorted((bare(text), bare(own)), key=len)
        is_own, overlaps = shorter == longer, isinstance(leaf.value, str) and shorter in longer
        is_taken = self._taken[bare(text)] > is_own
        if is_taken and is_own:  # a model tends to repeat another field for an absent one
            is_taken = isinstance(leaf.value, str) and leaf.accepts(None)
        is_misquoted = leaf.must_be_quoted and not self._own_span and (is_own or not overlaps)
        mends = is_misquoted and fuzz.ratio(text.lower(), own.lower()) / 100 >= _SIMILAR
        return {
            "mends": float(mends),
            "is_taken": float(is_taken),
            "is_elsewhere": float(bool(self._own_span) and not (is_own or overlaps)),
            "unlikeness": abs(shape_features(text)["digits"] - shape_features(own)["digits"]),
        }

    def _score(self, found: Features) -> float:
        return math.fsum(weight * found.get(name, 0.0) for name, weight in self._weights.items())

    def _may_lose(self, own: Written) -> bool:
        """Returns True if the model copied its value, or guessed at a date."""
        is_a_guess = DATE.fullmatch(str(own.value)) and math.prod(own.probs) < _PROB_OF_A_GUESS
        quote = self._sources.quote(own.value) or ""
        # Spans are scored as printed, which is unfair to a value with an escape or a ligature.
        is_plain = quote == own.value or (is_normalized("NFKC", quote) and not BROKEN.search(quote))
        return bool((quote and is_plain) or is_a_guess)

    def _may_compete(self, option: _Option) -> bool:
        """Refuses a part of a number, a sentence around the value, and a value of another kind."""
        (value, span, _), sources, own = option, self._sources, str(self._leaf.value)
        if self._leaf.must_be_quoted or value is None:
            return True
        if span and (sources.splits_a_number(span) or BROKEN.search(sources.text, *span)):
            return False
        text = str(value)
        if DATE.fullmatch(own):
            return bool(DATE.search(text))
        added = [w for w in WORD.findall(text) if w.isalpha() and w.islower() and w not in own]
        # A name in place of an email address would hide that the address is made up.
        return len(added) < FEW_WORDS and ("@" in text or "@" not in own)

    def _is_own(self, option: _Option) -> bool:
        """Returns True for the own value in another spelling, as 27.50 in (27.50) is of -27.5."""
        span, own = option.span, self._own_span
        if span and own and not isinstance(self._leaf.value, str):
            return span[0] < own[1] and own[0] < span[1]
        return bool(span and span == own) or _is_respelt(option.value, self._leaf.value)

    def _shared_out(self, options: list[_Option]) -> list[Value]:
        """Keeps each value that fits once, with the cues of all its places, and takes a softmax."""
        leaf, sources, by_value = self._leaf, self._sources, dict[str, list[_Option]]()
        for option in sorted(options, key=lambda option: -self._score(option.found)):
            value = leaf.value if self._is_own(option) and not leaf.must_be_quoted else option.value
            if not replace(leaf, value=value).is_misquoted({"sources": sources.texts}):
                by_value.setdefault(repr(value), []).append(option._replace(value=value))
        fitting = [same for same in by_value.values() if leaf.accepts(same[0].value)]
        kept = [s for i, s in enumerate(fitting) if i < MAX_CANDIDATES or s[0].value == leaf.value]
        weights, values = [math.exp(self._score(same[0].found)) for same in kept], list[Value]()
        for ((value, span, found), *others), weight in zip(kept, weights, strict=True):
            share = weight / (NEGLIGIBLE + sum(weights))  # the right value may be none of them
            found = found | {"is_own": float(value == leaf.value)}
            one = candidate(self._run, replace(leaf, value=value), sources, span, found, share)
            more = (cue for o in others for cue in evidence.cues_of(str(value), sources, o.span))
            values.append({**one, "cues": list(dict.fromkeys([*one["cues"], *more]))})
        return values


def _is_respelt(value: object, other: object) -> bool:
    are_strings = isinstance(value, str) and isinstance(other, str)
    return value == other or (are_strings and bare(str(value)) == bare(str(other)) != "")
