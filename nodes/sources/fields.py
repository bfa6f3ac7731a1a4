"""Finds the best value for each field of an object or a call, given the text written before it."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...llm_backends import Token
from ..decoding.fork_search import fork_search
from ..decoding.forks import Fork, forks_of, shared_length
from ..decoding.generate import stream, write
from ..decoding.transcript import Transcript, spelt
from ..decoding.valleys import geometric_mean
from ..formats import JsonValue, Start, format_of, unstopped
from ..formats.leaves import Leaf
from ..formats.schema.faults import as_json
from ..runtime.events import Label
from ..runtime.run import Run
from ..runtime.state import Evidence, Field
from ..text.words import bare
from ..voting.selector.values import Value
from .evidence import Written, as_written, evidence_of_fields, is_long, written_at
from .index import MAX_VALUE_LENGTH
from .presence import MAX_FIELDS_AT_ONCE, Presence
from .ranking import Ranking, may_be_a_span
from .scorer import Scorer
from .spans import MAX_CANDIDATES, NEGLIGIBLE


async def ground(
    run: Run[Any], text: Transcript, start: Start, label: Label, *, prefers: bool = True
) -> tuple[Transcript, Evidence]:
    """Returns the text with the best candidate for each value, and the evidence for them.

    With `prefers=False`, only a value that breaks `x-quote` is searched. A text that has no values
    comes back as it is, with no evidence.
    """
    form, prefers = format_of(run.task), prefers and run.settings.grounding == "prefer"
    if not (text.finish_reason == "stop" and isinstance(form, JsonValue)):
        return text, {}
    leaves = await run.call(form.leaves, run, text.text)
    is_object = form.name == "json" and text.text.lstrip().startswith("{")
    weighs_presence = prefers and is_object and not await run.call(form.misfit, run, text.text)
    if not (leaves or weighs_presence):
        return text, {}
    search = _FieldSearch(run, form, text, label, Counter(bare(str(one.value)) for one in leaves))
    candidates: dict[Leaf, list[Value]] = {}
    for first in range(0, len(leaves), MAX_FIELDS_AT_ONCE):
        some = leaves[first : first + MAX_FIELDS_AT_ONCE]
        found = await run.gather([search.candidates(leaf, prefers) for leaf in some])
        candidates.update(zip(some, found, strict=True))
    if presence := weighs_presence and await run.call(Presence, run, text, candidates):
        candidates = await presence.weighed()
        search.tokens_spent += presence.tokens_read
    weigh = partial(evidence_of_fields, run, text, text.probs, start)
    best, evidence = text, await run.call(weigh, candidates)
    fields = evidence.get("fields", {})
    for leaf in reversed(leaves):  # so that the places of the remaining leaves stay true
        if fields[leaf.pointer]["value"] != leaf.value:
            best = await run.call(_with_value, run, best, leaf, fields[leaf.pointer])
    if presence:
        values = {pointer: field["value"] for pointer, field in fields.items()}
        best = await run.call(presence.rewritten, best, values)
    if best is not text and await run.call(form.objection, run, best):  # values may be linked
        own = {leaf: [v for v in candidates[leaf] if v["value"] == leaf.value] for leaf in leaves}
        best, evidence = text, await run.call(weigh, {k: own[k] or search.own(k) for k in leaves})
    elif best is not text:  # the first text has been streamed, and cannot be taken back
        stream(run, best, {**label, "part": "answer"})
    best.discarded = text.discarded + search.tokens_spent
    return best, evidence


@dataclass
class _FieldSearch:
    run: Run[Any]
    form: JsonValue
    text: Transcript
    label: Label
    taken: Counter[str]
    tokens_spent: int = 0

    def own(self, leaf: Leaf) -> list[Value]:
        return as_written(self.run, leaf, [written_at(leaf, self.text, self.text.probs)])

    async def candidates(self, leaf: Leaf, prefers: bool) -> list[Value]:
        """Lists the model's own value, those that it nearly wrote, and spans of the sources."""
        run, text, own = self.run, self.text, await self.run.call(self.own, leaf)
        is_asked = "before_schema" in run.task and all(isinstance(step, str) for step in leaf.path)
        # Only the question of `question_scorer` could outweigh a quotation that is so sure.
        is_sure = own[0]["source"] and own[0]["confidence"] >= 1 - NEGLIGIBLE and not is_asked
        is_kept = (is_sure or leaf.is_left_alone or not prefers) and not leaf.is_misquoted(run.task)
        if is_kept or not leaf.is_json:  # a candidate is read and placed as JSON
            return own
        written = await self._written(leaf, is_copied=bool(own[0]["source"]))
        leaf, values = replace(leaf, value=written[0].value), []
        if await run.call(may_be_a_span, run, leaf):
            first = text.tokens_of(leaf.start, leaf.end).start
            lead = text.text[text.offsets[first] : leaf.start + isinstance(leaf.value, str)]
            ranking = Ranking(run, leaf, Scorer(run, text.prefix(first), lead), self.taken)
            values = await ranking.values(written)
            self.tokens_spent += sum(scorer.tokens_read for scorer in ranking.scorers)
        return values or await run.call(as_written, run, leaf, written)

    async def _written(self, leaf: Leaf, *, is_copied: bool) -> list[Written]:
        """Returns the model's value, the short ones that it nearly wrote, and null if that fits.

        The first counts as the model's own. Unless that `is_copied`, it is the likeliest as a whole
        of those with at least as many tokens, since a shorter value is likelier by being short.
        """
        text, places = self.text, self.text.tokens_of(leaf.start, leaf.end)
        forks = [] if is_long(leaf.value) else forks_of(text, places)
        others, _ = await fork_search(
            self.run,
            [fork for fork in forks if fork.chance >= NEGLIGIBLE],
            complete=partial(self._completed, leaf),
            passes=lambda other: leaf.accepts(other.value),
            rank=lambda fork: fork.chance,
            budget=[MAX_CANDIDATES],
        )
        found = [own := written_at(leaf, text, text.probs), *others]
        rivals = [own] if is_copied else [one for one in found if len(one.probs) >= len(own.probs)]
        found.insert(0, found.pop(found.index(max(rivals, key=lambda one: math.prod(one.probs)))))
        if leaf.accepts(None) and all(one.value is not None for one in found):
            tokens, decode = text.tokens[places.start].alternatives, self.run.tokenizer.decode
            chance = sum(token.prob for token in tokens if decode([token.id]).endswith("null"))
            if leaf.is_misquoted(self.run.task):  # the model has probably found nothing to quote
                chance = geometric_mean(own.probs)
            found.append(Written(None, [chance]))
        return found

    async def _completed(self, leaf: Leaf, fork: Fork) -> Written | None:
        """Continues a fork to the end of its value. Returns None unless that is a short scalar."""
        run, text = self.run.quiet.unrecorded, unstopped(self.run).replay(fork.tokens)

        def whole() -> Leaf | None:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(text.text, leaf.start)
                if text.text.startswith(tuple(",}] \n"), end) or text.end or isinstance(value, str):
                    return replace(leaf, value=value, end=end)
            return None

        def is_over() -> bool:
            value = text.text[leaf.start :]
            return bool(whole()) or is_long(value) or len(value) > MAX_VALUE_LENGTH

        if not text.text.startswith(self.text.text[: leaf.start].rstrip()):
            return None  # the fork changes the structure, and not the value
        if not (is_over() or text.finish_reason):
            grammar = await self.form.grammar_of(run, text)
            await write(run, text, self.label, grammar=grammar, pause=is_over)
        self.tokens_spent += len(text.tokens) - fork.place
        if not (other := whole()) or isinstance(other.value, dict | list):
            return None
        return written_at(other, text, text.probs)


def _with_value(run: Run[Any], text: Transcript, leaf: Leaf, field: Field) -> Transcript:
    """Replaces one value's tokens.

    The first token that differs has the field's confidence, and the old token as its alternative.
    """
    places = text.tokens_of(leaf.start, leaf.end)
    before = text.text[text.offsets[places.start] : leaf.start]
    after = text.text[leaf.end : text.offsets[places.stop]]
    ids = spelt(run.tokenizer, before + as_json(field["value"]) + after)
    same = shared_length(ids[:-1], text.token_ids[places.start : places.stop - 1])
    old, first = text.tokens[places.start + same], Token(ids[same], field["confidence"], 0.0)
    first = replace(first, alternatives=(first, *(old.alternatives or [old])))
    new = [first, *(Token(id, 1.0, 1.0) for id in ids[same + 1 :])]
    # What could have followed the old value, such as another digit, may not fit the new one.
    later = [*text.tokens[places.stop :], *text.end]
    later[:1] = [replace(token, alternatives=()) for token in later[:1]]
    tokens = [*text.tokens[: places.start + same], *new, *later]
    return Transcript.finished(run.tokenizer, text.context, tokens)


def forks_between_values(run: Run[Any], text: Transcript, forks: Sequence[Fork]) -> list[Fork]:
    """Keeps the forks that change a text's structure, such as its tool. It may block."""
    leaves = format_of(run.task).leaves(run, text.text)
    inside = {place for leaf in leaves for place in text.tokens_of(leaf.start, leaf.end)}
    return [fork for fork in forks if fork.place not in inside]
