"""Scores a given continuation by teacher forcing, also on a backend that can only generate."""

from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial

from .common.blocking import run_blocking
from .common.cancellation import StopSwitch, check_not_stopped
from .common.lazy import Lazy
from .protocol import Backend, Request, Token, Tokenizer, check_request, check_token_ids

TOP_COUNTS = (20, 100, 2000)
"""How many of a step's likeliest tokens to ask for, in turn. The first is vLLM's default limit."""
MAX_THREADS = 64
_threads = Lazy(partial(ThreadPoolExecutor, MAX_THREADS), per_process=True)


def score_by_steps(
    self: Backend, context: Sequence[int], ids: Sequence[int], *, ranks: Sequence[int] = ()
) -> list[Token]:
    """Returns the model's `Token` for each of `ids`, given `context` and the ids before it.

    Each has its step's `alternatives` at `ranks`. This default sends concurrent one-token requests,
    and looks for each id among its step's likeliest tokens. An id that the backend never lists
    gets probability 0.
    """
    check_scoring(context, ids, ranks, tokenizer := self.load_tokenizer())

    async def first_token(request: Request) -> Token | None:
        check_not_stopped()
        with closing(self.stream(request)) as tokens:
            return next(tokens, None)

    def score_at(place: int) -> Token:
        before = [*context, *ids[:place]]
        return run_blocking(score_one(first_token, before, ids[place], ranks, tokenizer.vocab_size))

    with StopSwitch().governing():
        submit = _threads().submit
        futures = [submit(copy_context().run, score_at, place) for place in range(len(ids))]
        return [future.result() for future in futures]


async def score_one(
    first_token: Callable[[Request], Awaitable[Token | None]],
    context: Sequence[int],
    id: int,
    ranks: Sequence[int],
    vocab_size: int,
) -> Token:
    """Looks for `id` among ever more of the likeliest next tokens."""

    async def step(count: int) -> Token:
        request = Request(context, max_new_tokens=1, ranks=range(1, count + 1))
        if token := await first_token(request):
            return token
        raise RuntimeError("The backend's stream yielded no token.")

    found = await step(first := min(max([TOP_COUNTS[0], *ranks]), vocab_size))
    top = found.alternatives
    # Listing the whole vocabulary takes megabytes, and a caller with `ranks` mostly wants those.
    most = min(TOP_COUNTS[-1], vocab_size) if ranks else vocab_size
    wider = sorted(count for count in {*TOP_COUNTS, most} if first < count <= most)
    with suppress(LookupError, ValueError):  # the backend cannot list that many
        for count in wider:
            if not (top and top[-1].prob) or any(token.id == id for token in top):
                break
            top = (await step(count)).alternatives
    prob = next((token.prob for token in top if token.id == id), 0.0)
    return Token(id, prob, found.gap, tuple(top[r - 1] for r in ranks if r <= len(top)))


def own_score(backend: Backend) -> Callable[..., list[Token]] | None:
    """Returns the backend's `score`, unless it has none or only the default."""
    own = getattr(backend, "score", None)
    return None if getattr(own, "__func__", None) is score_by_steps else own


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
