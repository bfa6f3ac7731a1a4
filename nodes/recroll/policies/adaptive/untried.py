"""Finds where a repair or a restart can take a token that no round has taken there."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from .....llm_backends import Token
from ....decoding.forks import Fork, forks_at, up_to_a_choice
from ....decoding.generate import new_transcript, replayed
from ....decoding.transcript import Transcript
from ....text.echoes import words_in
from ...state import RecRollState, TraceSegment
from ...strategies import RecRollRun
from ...trace.segments import trace_ids, trace_text, trace_tokens

_RANKS = range(1, 11)
_MOST_PLACES = 8
_LEAST_FOR_A_REPAIR = 0.01
_LEAST_FOR_A_CHOICE = 0.1


async def new_opening(state: RecRollState, run: RecRollRun) -> list[Token]:
    """Returns the likeliest way to begin that no round has taken, or nothing if none is left."""
    # Every thought opens with the same words.
    trunk = await up_to_a_choice(run, _LEAST_FOR_A_CHOICE) if run.task["thinking"] else []
    forks = await _forks(run, run.task["token_ids"], trunk, [len(trunk)])
    return _first_untried(state, run, [], forks)


async def new_fork(
    state: RecRollState, run: RecRollRun, index: int, words: set[str] | None
) -> list[Token]:
    """Returns a segment up to its first doubtful token in `words`, with an untried one there."""
    kept, tokens = state["trace"][:index], trace_tokens([state["trace"][index]])
    text = replayed(new_transcript(run, trace_ids(kept), len(tokens) + 1), tokens)
    return _first_untried(state, run, kept, await forks_in(run, text, words))


async def forks_in(run: RecRollRun, text: Transcript, words: set[str] | None) -> list[Fork]:
    """Lists what the model nearly wrote in place of `words`, or of any word, earliest first."""
    doubtful = (i for i in _places(text, words) if text.tokens[i].prob <= 1 - _LEAST_FOR_A_REPAIR)
    places = sorted(sorted(doubtful, key=lambda i: text.tokens[i].prob)[:_MOST_PLACES])
    return [
        fork
        for fork in await _forks(run, text.context, text.tokens, places)
        if fork.token.id != text.tokens[fork.place].id and fork.token.prob >= _LEAST_FOR_A_REPAIR
    ]


def key_words(text: str, quoted_in: str | None = None) -> set[str]:
    """Returns a text's numbers, or else its words. With `quoted_in`, only those that it has too."""
    words = set(words_in(text))
    words = {word for word in words if word.isdecimal()} or words
    return words if quoted_in is None else words & set(words_in(quoted_in))


def _places(text: Transcript, words: set[str] | None) -> Iterator[int]:
    """Yields the index of each token that is part of one of `words`."""
    wanted = {
        offset
        for word in re.finditer(r"\w+", text.text)
        if words is None or word[0].casefold() in words
        for offset in range(*word.span())
    }
    starts = [0, *accumulate(map(len, text.pieces))]
    for index in text.boundaries[:-1]:
        if not wanted.isdisjoint(range(starts[index], starts[index + 1])):
            yield index


async def _forks(
    run: RecRollRun, context: Sequence[int], source: Sequence[Token], places: Sequence[int]
) -> list[Fork]:
    forks = await forks_at(run, context, source, places, _RANKS[: run.tokenizer.vocab_size])
    return [f for f in forks if f.token.prob > 0 and f.token.id not in run.tokenizer.end_ids]


def _first_untried(
    state: RecRollState, run: RecRollRun, kept: list[TraceSegment], forks: Sequence[Fork]
) -> list[Token]:
    tried = [one["kept_text"] + one["text"] for one in [*state["history"], state["current"]]]
    for fork in forks:
        text = new_transcript(run, trace_ids(kept), fork.place + 2)
        start = trace_text(kept) + replayed(text, fork.tokens).text
        if not any(earlier.startswith(start) for earlier in tried):
            return fork.tokens
    return []
