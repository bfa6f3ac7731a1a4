"""Scores a given continuation by teacher forcing, also on a backend that can only generate."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

from .common.cancellation import StopSwitch, check_not_stopped
from .protocol import Backend, Request, Token, Tokenizer, check_request, check_token_ids

TOP_COUNTS = (20, 100, 2000)
"""How many of a step's likeliest tokens to ask for, in turn. The first is vLLM's default limit."""
MAX_THREADS = 64


def score(
    backend: Backend, context: Sequence[int], ids: Sequence[int], ranks: Sequence[int]
) -> list[Token]:
    """Calls the backend's own `score`, or the fallback if it has none."""
    if own := getattr(backend, "score", None):
        return own(context, ids, ranks=ranks)
    return score_by_steps(backend, context, ids, ranks=ranks)


def score_by_steps(
    self: Backend, context: Sequence[int], ids: Sequence[int], *, ranks: Sequence[int] = ()
) -> list[Token]:
    """Returns the model's `Token` for each of `ids`, given `context` and the ids before it.

    Each has its step's `alternatives` at `ranks`. This default sends concurrent one-token requests,
    and looks for each id among its step's likeliest tokens. An id that the backend never lists
    gets probability 0.
    """
    check_scoring(context, ids, ranks, tokenizer := self.load_tokenizer())
    size = tokenizer.vocab_size
    first = min(max([TOP_COUNTS[0], *ranks]), size)
    # Listing the whole vocabulary takes megabytes, and a caller with `ranks` mostly wants those.
    counts = TOP_COUNTS if ranks else (*TOP_COUNTS, size)
    wider = sorted({min(count, size) for count in counts if min(count, size) > first})

    def step(place: int, count: int) -> Token:
        check_not_stopped()
        request = Request([*context, *ids[:place]], max_new_tokens=1, ranks=range(1, count + 1))
        with closing(self.stream(request)) as tokens:
            if token := next(tokens, None):
                return token
        raise RuntimeError(f"{type(self).__name__}.stream yielded no token.")

    def score_at(place: int) -> Token:
        id, found = ids[place], step(place, first)
        top = found.alternatives
        with suppress(LookupError, ValueError):  # the backend cannot list that many
            for count in wider:
                if not (top and top[-1].prob) or any(token.id == id for token in top):
                    break
                top = step(place, count).alternatives
        prob = next((token.prob for token in top if token.id == id), 0.0)
        return Token(id, prob, found.gap, tuple(top[r - 1] for r in ranks if r <= len(top)))

    with ThreadPoolExecutor(MAX_THREADS) as pool, StopSwitch().governing():
        futures = [pool.submit(copy_context().run, score_at, place) for place in range(len(ids))]
        return [future.result() for future in futures]


def check_scoring(
    context: Sequence[int], ids: Sequence[int], ranks: Sequence[int], tokenizer: Tokenizer
) -> None:
    for name, given in {"context": context, "ids": ids, "ranks": ranks}.items():
        if isinstance(given, str | bytes) or not isinstance(given, Sequence):
            raise TypeError(f"{name} must be a list of integers, not {type(given).__name__}.")
    check_token_ids(ids, tokenizer, "ids")
    # With no ids, a context may fill the window.
    fitting = context if ids else context[: tokenizer.context_window - 1]
    check_request(Request(fitting, max_new_tokens=len(ids) or 1, ranks=ranks), tokenizer)
