"""Searches an object or a call field by field, each on the prefix that the model wrote."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..decoding.forks import Fork, forks_of
from ..decoding.generate import replayed, write
from ..decoding.transcript import Transcript
from ..formats import Start, format_of
from ..formats.constrained import Constrained, unstopped
from ..formats.leaves import Leaf
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Evidence
from ..text.words import bare
from ..voting.selector.values import Value
from .candidates import Wording, as_written, is_long
from .evidence import field_selector, of_candidates, reported
from .index import sources_of
from .rerank import Contest, is_worth_searching
from .splice import Placed, with_values
from .views import View

_LEAST_FORK, _MOST_FORKS, _LONGEST_FORKED = 0.05, 3, 8
_TOKENS_OF_A_FORK = 16
# Each field's contest runs several requests, and a sync run has a thread for each.
_FIELDS_AT_ONCE = 16
_SURE = 0.95
# A model that was to quote and could not has probably found nothing.
_CHANCE_OF_ABSENCE = 0.5


async def ground(
    run: Run[Any], text: Transcript, start: Start, label: Label, *, prefers: bool = True
) -> tuple[Transcript, Evidence]:
    """Returns the text with the best candidate for each value, and the evidence for them.

    Unless it `prefers` quotations, only a value that `x-quote` refuses is searched. A text that
    has no values comes back as it is, with no evidence.
    """
    form, prefers = format_of(run.task), prefers and run.settings.grounding == "prefer"
    leaves = await run.call(form.leaves, run, text.text) if text.finish_reason == "stop" else []
    if not (leaves and isinstance(form, Constrained)):
        return text, {}
    written, candidates = Counter(bare(str(leaf.value)) for leaf in leaves), list[list[Value]]()
    search = _Search(run, form, text, Placed(text.pieces), written, label)
    for first in range(0, len(leaves), _FIELDS_AT_ONCE):
        some = leaves[first : first + _FIELDS_AT_ONCE]
        candidates += await run.gather([search.candidates(leaf, prefers) for leaf in some])
    by_leaf, selector = list(zip(leaves, candidates, strict=True)), field_selector(run)
    fields = {leaf: reported(leaf, values, selector) for leaf, values in by_leaf}
    changed = {leaf: field for leaf, field in fields.items() if field["value"] != leaf.value}
    best = text
    if changed:
        tokens = with_values(run.tokenizer, text.tokens, search.placed, changed)
        best = Transcript(run.tokenizer, text.context, max_tokens=0)
        replayed(best, [*tokens, *text.end]).finish_reason = "stop"
    if changed and await run.call(form.objection, run, best):  # values may depend on each other
        best = text
        by_leaf = [
            (leaf, [v for v in values if v["value"] == leaf.value]) for leaf, values in by_leaf
        ]
        by_leaf = [(leaf, own or search.own(leaf)) for leaf, own in by_leaf]
    elif changed:  # the first text has been streamed, and cannot be taken back
        await write(run.unrecorded, best, {**label, "part": "answer"})
    best.discarded = text.discarded + search.spent
    return best, await run.call(of_candidates, run, search.placed, text.probs, start, by_leaf)


@dataclass
class _Search:
    run: Run[Any]
    form: Constrained
    text: Transcript
    placed: Placed
    written: Counter[str]
    """All its values, without case and punctuation."""
    label: Label
    spent: int = 0

    def own(self, leaf: Leaf) -> list[Value]:
        return as_written(self.run, leaf, [_wording(leaf.value, self.text, leaf.start, leaf.end)])

    async def candidates(self, leaf: Leaf, prefers: bool) -> list[Value]:
        run = self.run
        is_refused = leaf.lacks_its_quotation(sources_of(run.task))
        own = await run.call(self.own, leaf)
        has_name = "before_schema" in run.task and all(isinstance(step, str) for step in leaf.path)
        # With one view, nothing could outweigh a quotation that the model is sure of.
        is_settled = own[0]["source"] and own[0]["confidence"] >= _SURE and not has_name
        is_kept = not is_refused and (is_settled or leaf.is_left_alone or not prefers)
        if is_kept or not leaf.is_json:  # a candidate is read and placed as JSON
            return own
        is_searched = await run.call(is_worth_searching, run, leaf)
        if is_long(leaf.value) and not is_searched:
            return own
        wordings = await self._wordings(leaf)
        leaf = replace(leaf, value=wordings[0][0])
        if leaf.accepts(None) and all(value is not None for value, _ in wordings):
            wordings.append((None, [_CHANCE_OF_ABSENCE if is_refused else self._null_chance(leaf)]))
        if not is_searched:
            return await run.call(as_written, run, leaf, wordings)
        first = self.placed.tokens_of(leaf.start, leaf.end).start
        past_the_quote = leaf.start + isinstance(leaf.value, str)
        lead = self.placed.text[self.placed.offsets[first] : past_the_quote]
        context = [*self.text.context, *self.text.token_ids[:first]]
        contest = Contest(run, leaf, View(run, context, lead), self.written)
        values = await contest.values(wordings)
        self.spent += contest.tokens_read
        return values or await run.call(as_written, run, leaf, wordings)

    async def _wordings(self, leaf: Leaf) -> list[Wording]:
        """Returns the model's value, and the others that it nearly wrote if that is short.

        Unless that is in a source, the likeliest as a whole comes first and counts as its own. None
        wins by being shorter.
        """
        places = self.placed.tokens_of(leaf.start, leaf.end)
        forkable = places if len(places) <= _LONGEST_FORKED else places[:1]
        forks = [f for f in forks_of(self.text, forkable) if f.chance >= _LEAST_FORK]
        forks = sorted(forks, key=lambda fork: -fork.chance)[:_MOST_FORKS]
        others = await self.run.gather([self._completed(leaf, fork) for fork in forks])
        own = _wording(leaf.value, self.text, leaf.start, leaf.end)
        found = [own, *(other for other in others if other and leaf.accepts(other[0]))]
        is_copied = await self.run.call(sources_of(self.run.task).find, leaf.value)
        rivals = [own] if is_copied else (one for one in found if len(one[1]) >= len(own[1]))
        best = max(rivals, key=lambda wording: math.prod(wording[1]))
        return [best, *(one for one in found if one is not best)]

    def _null_chance(self, leaf: Leaf) -> float:
        first = self.text.tokens[self.placed.tokens_of(leaf.start, leaf.end).start]
        decode = self.run.tokenizer.decode
        return sum(t.prob for t in first.alternatives if decode([t.id]).endswith("null"))

    async def _completed(self, leaf: Leaf, fork: Fork) -> Wording | None:
        run, text = self.run.quiet.unrecorded, unstopped(self.run)
        text.max_tokens = min(text.max_tokens, fork.place + _TOKENS_OF_A_FORK)

        def found() -> tuple[Any, int] | None:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text.text, leaf.start)
                rest = text.text[end:]
                is_whole = rest[:1] in (",", "}", "]") or text.end or isinstance(value, str)
                return (value, end) if is_whole else None

        replayed(text, fork.tokens)
        if not text.text.startswith(self.placed.text[: leaf.start].rstrip()):
            return None  # it has left the structure, and is no other value
        if not (found() or text.finish_reason):
            grammar = await self.form.grammar_of(run, text)
            await write(run, text, self.label, grammar=grammar, pause=lambda: bool(found()))
        self.spent += len(text.tokens) - fork.place
        if not (whole := found()) or isinstance(whole[0], dict | list):
            return None
        return _wording(whole[0], text, leaf.start, whole[1])


def _wording(value: object, text: Transcript, start: int, end: int) -> Wording:
    places = Placed(text.pieces).tokens_of(start, end)
    return value, [token.prob for token in text.tokens[places.start : places.stop]]


def forks_between_values(run: Run[Any], text: Transcript, forks: Sequence[Fork]) -> list[Fork]:
    """Keeps the forks that change a text's structure, such as its tool. It may block."""
    placed, leaves = Placed(text.pieces), format_of(run.task).leaves(run, text.text)
    inside = {place for leaf in leaves for place in placed.tokens_of(leaf.start, leaf.end)}
    return [fork for fork in forks if fork.place not in inside]
