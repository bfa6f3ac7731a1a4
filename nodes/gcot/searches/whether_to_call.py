"""Decides between a tool call and a reply by looking at the call that the model would make.

A model commits to calling at its first token, before it has met the arguments. So the odds of that
token are multiplied by two more signs: how sure the model was of the call that it then wrote, and
how near the tool's description is to the request. Neither has a weight that was fitted.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.embeddings import Embeddings

from ....llm_backends.auxiliary.embeddings import embed
from ...sources.ids import is_coined
from ...sources.index import Sources
from ...voting.clusters import cosine

# The embedder knows nothing of the model or of other languages, so it only tips a close decision.
_MOST_RELEVANCE = 4.0
# A longer string is composed and not looked up, so that any one wording of it is unlikely.
_MOST_WORDS = 5


def is_worth_drafting(chance: float) -> bool:
    """Tells whether any evidence could lift a call of this probability above a half."""
    return chance * _MOST_RELEVANCE > 1 - chance


def chance_of_calling(
    chance: float,
    draft: str,
    probs: Sequence[float],
    request: str,
    functions: Sequence[Any],
    embeddings: Embeddings | None,
) -> float:
    """Updates the first token's `chance` by the drafted calls, their `probs` and their tools."""
    calls = json.loads(draft)
    told, values = Sources((request,)), _strings([call["arguments"] for call in calls])
    is_composed = any(len(text.split()) > _MOST_WORDS or is_coined(text, told) for text in values)
    weight = chance * (1.0 if is_composed else math.prod(probs))
    if weight / _MOST_RELEVANCE <= 1 - chance < weight * _MOST_RELEVANCE:
        called = [f for f in functions if any(call["name"] == f["name"] for call in calls)]
        weight *= _relevance(request, called, embeddings)
    return weight / (weight + 1 - chance) if chance < 1 else 1.0


def _relevance(request: str, functions: Sequence[Any], embeddings: Embeddings | None) -> float:
    """Reads the nearest tool's cosine with the request as a probability, and returns its odds."""
    tools = [
        f"{f['name'].replace('_', ' ').replace('.', ' ')}: {f['description']}" for f in functions
    ]
    asked, *described = embed([request, *tools], embeddings)
    nearness = max(cosine(asked, vector) for vector in described)
    least = 1 / (1 + _MOST_RELEVANCE)
    nearness = min(max(nearness, least), 1 - least)
    return nearness / (1 - nearness)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
