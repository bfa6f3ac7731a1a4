"""The model's evidence without a list: how much a text and a label each make the other likelier.

A small model picks poorly from a long list, but this has neither an order nor a favourite label.
Both prompts begin with the user's instruction, or a text that only mentions a label would get it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...llm_backends.scoring import own_score
from ..decoding.score import MIN_PROB, token_probs
from ..decoding.transcript import spelt
from ..formats.labels import Scores
from ..runtime.run import Run
from ..text import english
from .similarity import in_words

_MAX_SHORTLIST = 4
_MAX_CHARACTERS = 200


async def association(run: Run[Any], instruction: str, text: str, odds: Scores) -> Scores:
    """Scores the labels with the highest `odds`. The rest get the lowest of those scores."""
    if not own_score(run.backend):  # it would take a request for every token
        return np.zeros(len(odds))
    meanings = [told or in_words(label) for label, told in run.settings.descriptions.items()]
    shortlist = np.argsort(-odds, kind="stable")[:_MAX_SHORTLIST]
    pairs = [_pairs(*map(_clipped, (instruction, text, meanings[index]))) for index in shortlist]
    encoded = await run.call(_encoded, run, [pair for two in pairs for pair in two])
    if any(len(context) + len(ids) > run.tokenizer.context_window for context, ids in encoded):
        return np.zeros(len(odds))
    found = await run.gather([_log_prob(run, context, ids) for context, ids in encoded])
    # The text's own probability is the same for all labels, so it need not be taken off.
    listed = np.reshape(found, (-1, 2)).sum(axis=1)
    scores = np.full(len(odds), listed.min())
    scores[shortlist] = listed
    return scores


def _pairs(instruction: str, text: str, meaning: str) -> list[tuple[str, str]]:
    """Returns two contexts, each with the continuation to score."""
    return [
        (english.TEXT_GIVEN_A_LABEL.format(instruction, meaning), f' "{text}'),
        (english.LABEL_GIVEN_A_TEXT.format(instruction, text), f" {meaning}"),
    ]


def _encoded(run: Run[Any], pairs: Sequence[tuple[str, str]]) -> list[tuple[list[int], list[int]]]:
    tokenizer = run.tokenizer
    return [
        (tokenizer.encode_prompt(context, verbatim=False), spelt(tokenizer, text))
        for context, text in pairs
    ]


async def _log_prob(run: Run[Any], context: list[int], ids: list[int]) -> float:
    """Divides by the root of the length, since noise in the sum grows so."""
    probs = await token_probs(run, context, ids)
    return math.fsum(math.log(max(prob, MIN_PROB)) for prob in probs) / math.sqrt(len(ids))


def _clipped(text: str) -> str:
    """Keeps the start, which a label foretells better than the rest."""
    text = text.strip()
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS].rsplit(" ", 1)[0]
