"""Decides which of an object's optional fields its document has.

A small model fills every field, by a guess or with another field's value, or else passes over one
that is there. So each doubtful field is scored as the object's first, where it can echo no other.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...llm_backends import Token
from ..decoding.forks import shared_length
from ..decoding.score import token_probs
from ..decoding.transcript import Transcript, spelt
from ..formats.json import schema_of_reply
from ..formats.leaves import Leaf
from ..formats.optional import OptionalField, fill, in_order, optional_fields
from ..formats.schema.faults import as_json
from ..formats.schema.parts import parts_of
from ..prompt.encode import encode_request
from ..runtime.run import Run
from ..text import Span, english
from ..text.words import WORDS_OF_A_PHRASE, stem, words_in, words_of_a_name
from ..voting.selector.values import Value
from .evidence import candidate, is_long, ranked_below
from .index import BREAK, Sources, documents_of, sources_of
from .scorer import Scorer
from .spans import MAX_CANDIDATES, NEGLIGIBLE, escaped

Candidates = dict[Leaf, list[Value]]

_SURE = 0.5
_BIAS_AGAINST_NULL = 50
"""A small model's probability of null is about this many times too low."""
_MIN_CHANCE_ALONE = 0.01  # of a value that is more than an echo of the field before it
_MAX_LETTERS_AFTER_A_NAME = 3  # "Invoice no. 7", "my name is Ana"
MAX_FIELDS_AT_ONCE = 16
"""Each field makes several requests, and a sync run has a thread for each."""


class Presence:
    """Weighs null, or a key left out, against each optional field's value. Making one may block."""

    def __init__(self, run: Run[Any], text: Transcript, candidates: Candidates) -> None:
        self._run, self._text, self._candidates = run, text, candidates
        self._sources, self._schema = documents_of(run), parts_of([schema_of_reply(run)])
        leaves = {leaf.path: leaf for leaf in candidates}
        self._fields = [*optional_fields(json.loads(text.text), self._schema, leaves)]
        self._best = {
            leaf: max(values, key=lambda value: value["confidence"])
            for leaf, values in candidates.items()
        }
        self._spans = self._own_spans() if self._fields else {}
        said = [*sources_of(run.task).texts, *(one.leaf.description for one in self._fields)]
        self._is_extraction = any(re.search(english.OF_EXTRACTION, one) for one in said)
        self.tokens_read = 0

    async def weighed(self) -> Candidates:
        """Returns the candidates with null among them, and with those of keys that were missed."""
        changed: Candidates = {}
        for first in range(0, len(self._fields), MAX_FIELDS_AT_ONCE):
            some = self._fields[first : first + MAX_FIELDS_AT_ONCE]
            found = await self._run.gather([self._values_of(field) for field in some])
            changed |= {one.leaf: new for one, new in zip(some, found, strict=True) if new}
        return self._candidates | changed

    def rewritten(self, text: Transcript, values: Mapping[str, Any]) -> Transcript:
        """Gives a text the optional keys that have `values`, by pointer, and drops the others."""
        whole = json.loads(text.text)
        fill(whole, self._fields, values)
        if whole == json.loads(text.text):
            return text
        space = text.text.partition("{")[0]
        ids = spelt(self._run.tokenizer, space + as_json(in_order(whole, self._schema)))
        same = shared_length(ids, text.token_ids)
        tokens = [*text.tokens[:same], *(Token(id, 1.0, 1.0) for id in ids[same:]), *text.end]
        return Transcript.finished(self._run.tokenizer, text.context, tokens)

    def _own_spans(self) -> dict[Leaf, Span]:
        """Gives each place to one field: a required one, the one named there, or the surest."""
        optional, sources = {field.leaf for field in self._fields}, self._sources
        claims = [
            (leaf in optional, not _is_named(sources, span, leaf), -value["confidence"], span, leaf)
            for leaf, value in self._best.items()
            if all(isinstance(step, str) for step in leaf.path)  # a list may repeat any field
            for span in sources.find_all(value["value"])[:MAX_CANDIDATES]
        ]
        spans, taken = dict[Leaf, Span](), set[int]()
        for *_, span, leaf in sorted(claims, key=lambda claim: claim[:-1]):
            if leaf not in spans and taken.isdisjoint(range(*span)):
                spans[leaf] = span
                taken.update(range(*span))
        return spans

    async def _values_of(self, field: OptionalField) -> list[Value]:
        """Returns a field's new candidates, or none if its own stand."""
        own, leaf = self._best.get(field.leaf), field.leaf
        if own is None or own["value"] is None:
            return await self._null_or_named(field)
        is_composed = is_long(own["value"]) or not (self._spans or self._is_extraction)
        if leaf in self._spans or is_composed or not leaf.is_open or await self._stands(field, own):
            return []
        share = max(_SURE, 1 - own["confidence"])
        null = candidate(self._run, replace(leaf, value=None), self._sources, None, {}, share)
        return ranked_below(null, [v for v in self._candidates[leaf] if v["value"] is not None])

    async def _stands(self, field: OptionalField, own: Value) -> bool:
        """Tells whether a value with no place of its own is more than an echo or a guess."""
        run, value = self._run, own["value"]
        if span := self._sources.find(value):
            # A part of another field's value is often a field too, as a city is of an address.
            # So is an equal number, as a total is of a subtotal.
            repeats = any(span[0] <= a and b <= span[1] for a, b in self._spans.values())
            least = 1 - NEGLIGIBLE if repeats and isinstance(value, str) else _SURE
            is_named = _is_named(self._sources, span, field.leaf)
            return is_named or await self._chance(field, value) >= least
        if own["source"]:  # the instructions have it
            return True
        request = english.AS_JSON.format(as_json(run.settings.response_schema))
        blind, _ = await run.call(encode_request, run, f"{english.NO_CONTENT}\n\n{request}")
        asked = [self._chance(field, *given) for given in ([value], [None], [value, blind])]
        chance, null, without_a_document = await run.gather(asked)
        is_stock = without_a_document > max(_SURE * chance, NEGLIGIBLE)  # such as "John Doe"
        if is_stock and (self._is_extraction or len(self._spans) > 1):
            return False
        if chance >= _SURE or (own["confidence"] >= _SURE and chance >= _MIN_CHANCE_ALONE):
            return True
        # A title that the model composes is improbable too, but null is then no option for it.
        return not self._is_extraction and _BIAS_AGAINST_NULL * null <= max(chance, NEGLIGIBLE)

    async def _chance(
        self, field: OptionalField, value: object, prompt: list[int] | None = None
    ) -> float:
        """Returns the probability of a value as the object's first, or 0 if it does not fit."""
        run, context = self._run, self._context(field, prompt)
        ids = spelt(run.tokenizer, " " + as_json(value).removesuffix('"'))
        if len(context) + len(ids) > run.tokenizer.context_window:
            return 0.0
        self.tokens_read += len(ids)
        return math.prod(await token_probs(run, context, ids))

    def _context(self, field: OptionalField, prompt: list[int] | None = None) -> list[int]:
        """Opens an object with this field's key, spaced as the model's own is."""
        before, brace, rest = self._text.text.partition("{")
        opening = brace + rest[: len(rest) - len(rest.lstrip())]
        lead = before + " ".join(f"{opening}{as_json(step)}:" for step in field.leaf.path)
        return [*(prompt or self._run.task["token_ids"]), *spelt(self._run.tokenizer, lead)]

    async def _null_or_named(self, field: OptionalField) -> list[Value]:
        """Lets the text after a field's name compete with the model's null."""
        run, sources = self._run, self._sources
        if not (options := await run.call(lambda: dict(self._named_values(field)))):
            return []
        is_text = any(isinstance(leaf.value, str) for leaf in options.values())
        scorer = Scorer(run, self._context(field), ' "' if is_text else " ")
        texts = {span: escaped(str(leaf.value)) for span, leaf in options.items()}
        if not (texts := {span: text for span, text in texts.items() if scorer.fits(text)}):
            return []
        await scorer.read(["", *texts.values()])
        self.tokens_read += scorer.tokens_read
        chances = {span: math.exp(sum(scorer.likelihood(text))) for span, text in texts.items()}
        chance = chances[span := max(chances, key=chances.__getitem__)]
        # Words after a name may say that there is none, as "not given" does. A number cannot.
        if (chance := chance * (1 if re.search(r"\d", texts[span]) else _SURE)) < NEGLIGIBLE:
            return []
        null = candidate(run, replace(field.leaf, value=None), sources, None, {}, 1 - chance)
        return [null, candidate(run, options[span], sources, span, {}, chance)]

    def _named_values(self, field: OptionalField) -> Iterator[tuple[Span, Leaf]]:
        """Yields the free spans of one line that follow the field's name, and that fit it."""
        sources, name = self._sources, _stems(field.leaf)
        text, words = sources.text, sources.words
        named = [i for i, word in enumerate(words) if stem(text[slice(*word)].casefold()) in name]
        firsts = sorted({index + step for index in named[:MAX_CANDIDATES] for step in (1, 2)})
        for first in firsts:
            for _, end in words[first : first + WORDS_OF_A_PHRASE]:
                span = words[first][0], end
                is_taken = any(span[0] < b and a < end for a, b in self._spans.values())
                if is_taken or re.search(f"[\n{BREAK}]", quote := text[slice(*span)]):
                    break
                numbers = [json.loads(f"{number:f}") for number in sources.numbers.get(span, ())]
                leaf = next(filter(None, map(field.holding, [quote, *numbers])), None)
                if leaf and _is_named(sources, span, leaf):
                    yield span, leaf


def _stems(leaf: Leaf) -> set[str]:
    return {*map(stem, words_of_a_name(leaf.name))}


def _is_named(sources: Sources, span: Span, leaf: Leaf) -> bool:
    """Tells whether a word of the field's name stands just before a span."""
    name, letters = _stems(leaf), 0
    for word in reversed(words_in(sources.before(span[0]))):
        if stem(word) in name:
            return True
        if (letters := letters + len(word)) > _MAX_LETTERS_AFTER_A_NAME or not word.isalpha():
            break
    return False
