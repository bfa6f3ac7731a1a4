"""Exactly one of `labels`, with a probability for each."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...llm_backends import Token
from ...llm_backends.common.grammars import check_grammar
from ..decoding.forks import MIN_CHOICE
from ..decoding.generate import peek, record, stream
from ..decoding.score import MIN_PROB
from ..decoding.transcript import Transcript
from ..runtime.events import Label
from ..runtime.run import Run
from .base import AnswerFormat, Start
from .json import unstopped

Scores = NDArray[np.float64]
"""A number for each label, in their order."""
Ids = tuple[int, ...]
Choices = dict[Ids, dict[int, float]]
"""For each prefix that several labels share, the probability of each token that may follow."""


class Labels(AnswerFormat):
    name = "labels"
    has_parts = False
    must_be_whole = True

    async def starts(self, run: Run[Any], *, is_greedy: bool) -> list[Start]:
        """Returns every label, likeliest first, or one: without evidence, the greedy one."""
        trie, prompt = await run.call(LabelTrie, run), run.task["token_ids"]
        if evidence := run.task.get("label_evidence") or run.steering.get("label_evidence"):
            offsets = np.array([evidence["offsets"][label] for label in trie.labels])
            odds = evidence["own_weight"] * await trie.log_probs(run, prompt) + offsets
            chances = dict(zip(trie.labels, np.exp(normalised(odds)).tolist(), strict=True))
            first = max(chances, key=chances.__getitem__)
        else:
            choices = await _choices(run, prompt, trie.spellings)
            chances = _chances(trie.labels, trie.spellings, choices)
            first = _greedy_label(trie.spellings, choices)
        ranked = [first] if is_greedy else sorted(chances, key=chances.__getitem__, reverse=True)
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


class LabelTrie:
    """The tokens that spell the labels, by which the model is asked. Making one may block."""

    def __init__(self, run: Run[Any]) -> None:
        self.labels, self.spellings = list(run.settings.labels), _spellings(run)
        firsts = {spelling[0] for spelling in self.spellings}
        check_grammar(run.backend, _one_of(firsts, run.tokenizer.end_ids))

    def fits(self, run: Run[Any], context: list[int]) -> bool:
        return len(context) + max(map(len, self.spellings)) <= run.tokenizer.context_window

    async def log_probs(self, run: Run[Any], context: list[int]) -> Scores:
        """Returns each label's. To save requests, it drops spellings that begin improbably."""
        root = await _ask(run, context, {spelling[0] for spelling in self.spellings})
        best = defaultdict[str, float](float)
        for spelling, label in self.spellings.items():
            best[label] = max(best[label], root[spelling[0]])
        likely = {s[0] for s, of in self.spellings.items() if root[s[0]] >= MIN_CHOICE * best[of]}
        kept = {spelling: of for spelling, of in self.spellings.items() if spelling[0] in likely}
        chances = _chances(self.labels, kept, await _choices(run, context, kept, root))
        return normalised(np.log(np.maximum([*chances.values()], MIN_PROB)))


def normalised(odds: Scores) -> Scores:
    """Turns log odds into log probabilities, along the last axis."""
    return odds - np.logaddexp.reduce(odds, axis=-1, keepdims=True)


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


async def _choices(
    run: Run[Any],
    context: list[int],
    spellings: dict[Ids, str],
    root: dict[int, float] | None = None,
) -> Choices:
    """Asks for the next token after every shared prefix, in one batch. The `root` may be known."""
    labels, nexts = defaultdict[Ids, set[str]](set), defaultdict[Ids, set[int]](set)
    for spelling, label in spellings.items():
        for index, token in enumerate(spelling):
            labels[spelling[:index]].add(label)
            nexts[spelling[:index]].add(token)
    known: Choices = {(): root} if root else {}
    shared = [prefix for prefix in labels if len(labels[prefix]) > 1 and prefix not in known]
    found = await run.gather([_ask(run, [*context, *prefix], nexts[prefix]) for prefix in shared])
    return known | dict(zip(shared, found, strict=True))


async def _ask(run: Run[Any], context: list[int], ids: set[int]) -> dict[int, float]:
    """Returns the probability of each of `ids`, if no other token may follow."""
    if len(ids) == 1:
        return dict.fromkeys(ids, 1.0)
    found = await peek(run, context, range(1, len(ids) + 1), _one_of(ids, run.tokenizer.end_ids))
    probs = {token.id: token.prob for token in found if token.prob}
    return {token: probs.get(token, 0.0) for token in sorted(ids)}


def _chances(labels: list[str], spellings: dict[Ids, str], choices: Choices) -> dict[str, float]:
    chances = dict.fromkeys(labels, 0.0)
    for prefix, label in {_decided(s, choices): spellings[s] for s in spellings}.items():
        chances[label] += math.prod(choices[prefix[:i]][token] for i, token in enumerate(prefix))
    return chances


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
