"""Exactly one of `labels`, with a probability for each."""

import math
from collections import defaultdict
from typing import Any

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ..decoding.generate import peek, replayed, write
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from .base import AnswerFormat, Start
from .constrained import unstopped
from .grammar import one_of_tokens

Ids = tuple[int, ...]
Choices = dict[Ids, dict[int, float]]
"""Where labels part: for each shared beginning, the probability of each token that may follow."""


class Labels(AnswerFormat):
    name = "labels"
    has_parts = False
    must_be_whole = True

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Returns every label, likeliest first, or only the one that greedy decoding spells."""
        spellings = await run.call(_spellings, run)
        choices = await _choices(run, run.task["token_ids"], spellings)
        chances = dict.fromkeys(run.settings.labels, 0.0)
        for beginning, label in {_decided(s, choices): spellings[s] for s in spellings}.items():
            chances[label] += math.prod(
                choices[beginning[:index]][token] for index, token in enumerate(beginning)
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
        text = replayed(unstopped(run), start.tokens)
        if len(text.tokens) == len(start.tokens):
            text.finish_reason = "stop"
        await write(run, text, label)  # it has ended, so this only streams it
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
    """Asks the model at every place where labels part, all at once."""
    labels, nexts = defaultdict[Ids, set[str]](set), defaultdict[Ids, set[int]](set)
    for spelling, label in spellings.items():
        for index, token in enumerate(spelling):
            labels[spelling[:index]].add(label)
            nexts[spelling[:index]].add(token)
    end_ids = run.tokenizer.end_ids
    await run.call(check_grammar, run.backend, one_of_tokens(nexts[()], end_ids))

    async def ask(beginning: Ids) -> dict[int, float]:
        ids = sorted(nexts[beginning])
        if len(ids) == 1:
            return {ids[0]: 1.0}
        found = await peek(
            run, [*context, *beginning], range(1, len(ids) + 1), one_of_tokens(ids, end_ids)
        )
        probs = {token.id: token.prob for token in found if token.prob}
        return {token: probs.get(token, 0.0) for token in ids}

    shared = [beginning for beginning in labels if len(labels[beginning]) > 1]
    found = await run.gather([ask(beginning) for beginning in shared])
    return dict(zip(shared, found, strict=True))


def _decided(spelling: Ids, choices: Choices) -> Ids:
    """Returns the shortest beginning of a spelling that no other label has."""
    return next(spelling[:n] for n in range(len(spelling) + 1) if spelling[:n] not in choices)


def _greedy_label(spellings: dict[Ids, str], choices: Choices) -> str:
    ids: Ids = ()
    while ids in choices:
        ids += (max(choices[ids], key=choices[ids].__getitem__),)
    return next(label for spelling, label in spellings.items() if spelling[: len(ids)] == ids)
