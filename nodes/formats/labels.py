"""Exactly one of `labels`, with a probability for each."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ..decoding.generate import peek, record, stream
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from .base import AnswerFormat, Start
from .json import unstopped

Ids = tuple[int, ...]
Choices = dict[Ids, dict[int, float]]
"""For each prefix that several labels share, the probability of each token that may follow."""


class Labels(AnswerFormat):
    name = "labels"
    has_parts = False
    must_be_whole = True

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Returns every label, likeliest first, or only the one that greedy decoding spells."""
        spellings = await run.call(_spellings, run)
        choices = await _choices(run, run.task["token_ids"], spellings)
        chances = dict.fromkeys(run.settings.labels, 0.0)
        for prefix, label in {_decided(s, choices): spellings[s] for s in spellings}.items():
            chances[label] += math.prod(
                choices[prefix[:index]][token] for index, token in enumerate(prefix)
            )
        ranked = sorted(chances, key=chances.__getitem__, reverse=True)
        if is_greedy:
            ranked = [_greedy_label(spellings, choices)]
        space = " " * bool(run.task["stop"])  # after "A:"
        return [
            Start(
                [Token(id, 1.0, 1.0) for id in run.tokenizer.encode(space + label)],
                min(1.0, chances[label]),
            )
            for label in ranked
        ]

    async def write(self, run: Run[Any], start: Start, label: Label, **options: Any) -> Transcript:
        text = unstopped(run).replay(start.tokens)
        if len(text.tokens) == len(start.tokens):
            text.finish_reason = "stop"
        stream(run, text, label)
        record(run, label["part"], text.context, text.tokens)
        return text

    def read(self, run: Run[Any], text: str, is_cut_off: bool) -> str:
        if is_cut_off:
            return ""
        tokenizer, labels = run.tokenizer, run.settings.labels
        # A tokenizer may normalise a label's characters.
        as_decoded = {tokenizer.decode(tokenizer.encode(one)).strip(): one for one in labels}
        return as_decoded.get(text.strip(), "")


def _spellings(run: Run[Any]) -> dict[Ids, str]:
    """Lists the ways to write each label and end it: with a space before, or in another case."""
    tokenizer, labels = run.tokenizer, run.settings.labels
    endings = [*tokenizer.end_ids, *tokenizer.encode("\n")[-1:]]
    spellings: dict[Ids, str] = {}
    # A label's own spelling comes first, and so is never taken for another's.
    for recase in (str, lambda text: text[0].upper() + text[1:], str.lower):
        for label in labels:
            for text in (recase(label), " " + recase(label)):
                ids = tokenizer.encode(text)
                for ending in endings:
                    spellings.setdefault((*ids, ending), label)
    return spellings


async def _choices(run: Run[Any], context: list[int], spellings: dict[Ids, str]) -> Choices:
    """Asks the model for the next token after every shared prefix, in one batch."""
    labels, nexts = defaultdict[Ids, set[str]](set), defaultdict[Ids, set[int]](set)
    for spelling, label in spellings.items():
        for index, token in enumerate(spelling):
            labels[spelling[:index]].add(label)
            nexts[spelling[:index]].add(token)
    end_ids = run.tokenizer.end_ids
    await run.call(check_grammar, run.backend, _one_of(nexts[()], end_ids))

    async def ask(prefix: Ids) -> dict[int, float]:
        ids = sorted(nexts[prefix])
        if len(ids) == 1:
            return {ids[0]: 1.0}
        found = await peek(run, [*context, *prefix], range(1, len(ids) + 1), _one_of(ids, end_ids))
        probs = {token.id: token.prob for token in found if token.prob}
        return {token: probs.get(token, 0.0) for token in ids}

    shared = [prefix for prefix in labels if len(labels[prefix]) > 1]
    found = await run.gather([ask(prefix) for prefix in shared])
    return dict(zip(shared, found, strict=True))


def _one_of(ids: Collection[int], end_ids: frozenset[int]) -> str:
    """Returns a grammar for one of `ids`. An end token is allowed wherever a text may be empty."""
    choices = " | ".join(f"<[{token}]>" for token in sorted(ids) if token not in end_ids)
    return f"start: ({choices})" + "?" * (not end_ids.isdisjoint(ids))


def _decided(spelling: Ids, choices: Choices) -> Ids:
    """Returns the shortest prefix of a spelling that no other label has."""
    return next(spelling[:n] for n in range(len(spelling) + 1) if spelling[:n] not in choices)


def _greedy_label(spellings: dict[Ids, str], choices: Choices) -> str:
    ids: Ids = ()
    while ids in choices:
        ids += (max(choices[ids], key=choices[ids].__getitem__),)
    return next(label for spelling, label in spellings.items() if spelling[: len(ids)] == ids)
