"""Finds the tokens that a later round can take in place of those that the model took."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ....llm_backends import Token
from ...decoding.choices import up_to_a_choice
from ...decoding.transcript import Transcript
from ...decoding.writing import new_transcript, peek, replayed
from ..state import RecRollState, TraceSegment
from ..strategies import RecRollRun
from ..trace.segments import trace_ids, trace_text

Fork = list[Token]
"""The start of a text, whose last token is a new one."""

_RANKS = range(1, 11)
_MOST_PLACES = 8
_LEAST_FOR_A_REPAIR = 0.01
_LEAST_FOR_A_CHOICE = 0.1
_WORD = re.compile(r"\w+")


async def new_opening(state: RecRollState, run: RecRollRun) -> Fork:
    """Returns the likeliest way to begin that no round has taken; nothing once they are used up."""
    task = state["task"]
    # Every thought opens with the same words.
    trunk = await up_to_a_choice(run, task, _LEAST_FOR_A_CHOICE) if task["thinking"] else []
    tokens = await _likeliest(run, [*task["token_ids"], *(token.id for token in trunk)])
    forks = ([*trunk, token] for token in tokens if token.prob > 0)
    return next((fork for fork in forks if _is_new(state, run, [], fork)), [])


async def new_fork(
    state: RecRollState, run: RecRollRun, index: int, words: set[str] | None
) -> Fork:
    """Returns a segment up to its first doubtful token in `words`, with an untried one there."""
    kept, segment = state["trace"][:index], state["trace"][index]
    text = new_transcript(run, state["task"], trace_ids(kept), len(segment["token_ids"]) + 1)
    pairs = zip(segment["token_ids"], segment["probs"], strict=True)
    forks = await forks_in(run, replayed(text, (Token(*pair, 0.0) for pair in pairs)), words)
    return next((fork for fork in forks if _is_new(state, run, kept, fork)), [])


async def forks_in(run: RecRollRun, text: Transcript, words: set[str] | None) -> list[Fork]:
    """Lists what the model nearly wrote in place of `words`, or of any word, earliest first."""
    doubtful = (i for i in _places(text, words) if text.tokens[i].prob <= 1 - _LEAST_FOR_A_REPAIR)
    places = sorted(sorted(doubtful, key=lambda i: text.tokens[i].prob)[:_MOST_PLACES])
    ids = text.token_ids
    found = await run.gather([_likeliest(run, [*text.context, *ids[:i]]) for i in places])
    return [
        [*text.tokens[:place], token]
        for place, tokens in zip(places, found, strict=True)
        for token in tokens
        if token.id != ids[place] and token.prob >= _LEAST_FOR_A_REPAIR
    ]


def key_words(text: str, quoted_in: str | None = None) -> set[str]:
    """Lists a text's numbers, or its words if it has none. Another text may have to quote them."""
    words = set(_WORD.findall(text.casefold()))
    words = {word for word in words if word.isdecimal()} or words
    return words if quoted_in is None else words & set(_WORD.findall(quoted_in.casefold()))


def _places(text: Transcript, words: set[str] | None) -> Iterator[int]:
    """Yields the index of each token that is part of one of `words`."""
    wanted = {
        offset
        for word in _WORD.finditer(text.text)
        if words is None or word[0].casefold() in words
        for offset in range(*word.span())
    }
    starts = [0, *accumulate(map(len, text.pieces))]
    for index in text.boundaries[:-1]:
        if not wanted.isdisjoint(range(starts[index], starts[index + 1])):
            yield index


async def _likeliest(run: RecRollRun, context: Sequence[int]) -> list[Token]:
    tokens = await peek(run, context, _RANKS[: run.tokenizer.vocab_size])
    return [token for token in tokens if token.id not in run.tokenizer.end_ids]


def _is_new(state: RecRollState, run: RecRollRun, kept: list[TraceSegment], fork: Fork) -> bool:
    text = replayed(new_transcript(run, state["task"], trace_ids(kept), len(fork) + 1), fork)
    start, rounds = trace_text(kept) + text.text, [*state["history"], state["current"]]
    return not any((played["kept_text"] + played["text"]).startswith(start) for played in rounds)
