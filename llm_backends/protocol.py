"""Defines the interface through which nodes use a language model."""

import hashlib
import math
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from typing_extensions import Protocol, runtime_checkable


@dataclass(frozen=True, slots=True)
class Token:
    """One token, scored by the plain softmax of its step's logits.

    Under a grammar, the scores are renormalised over the tokens that it allows.
    """

    id: int
    prob: float
    gap: float
    """The step's top-1 minus top-2 probability, whichever token was chosen."""
    alternatives: tuple["Token", ...] = ()
    """The step's tokens at `Request.ranks`, in that order."""
    allowed: float = 1.0
    """The plain softmax's mass on the allowed tokens. It is 1 where the grammar can only end."""


@dataclass(frozen=True, slots=True)
class Grammar:
    """The form that a request's text must have."""

    lark: str
    """A grammar in llguidance's Lark syntax."""
    start: int
    """Where the text begins in the context. The tokens from there on are written already."""


@dataclass(frozen=True, slots=True)
class Request:
    """Continue `context` until an end token or `max_new_tokens`."""

    context: Sequence[int]
    _: KW_ONLY
    max_new_tokens: int
    temperature: float = 0.0
    """0 is greedy."""
    top_k: int | None = None
    """Sample among the likeliest this many tokens."""
    top_p: float = 1.0
    """Of those, sample among the fewest whose tempered probabilities reach this sum."""
    seed: int = 0
    ranks: Sequence[int] = ()
    """The ranks, counted from 1, to report at every step."""
    grammar: Grammar | None = None


class Tokenizer(Protocol):
    """A model's text format and limits. Called from many threads at once.

    Without a chat template it may have `role_labels`: the text that begins each role's turn.
    """

    vocab_size: int
    context_window: int
    end_ids: frozenset[int]
    fingerprint: str
    """A digest of the vocabulary. A checkpoint resumes only if it is unchanged."""

    def encode(self, text: str, *, verbatim: bool = False) -> list[int]:
        """Encodes text without a BOS. A control token's text stays text, unless `verbatim`."""
        ...

    def encode_prompt(self, text: str, *, verbatim: bool) -> list[int]:
        """Encodes like `encode`, starting with one BOS if the model uses it."""
        ...

    def encode_chat(
        self, turns: Sequence[Mapping[str, str]], **template_args: object
    ) -> list[int] | None:
        """Renders `role` and `content` turns up to the reply; None without a chat template."""
        ...

    def decode(self, ids: Sequence[int]) -> str:
        """Turns ids into text, with U+FFFD for an incomplete character."""
        ...


@runtime_checkable
class Backend(Protocol):
    """A language model that reports its probabilities. Called from many threads at once.

    It may also define `score(context, ids, *, ranks=())`, to score a text faster than by a request
    for each token, `check_grammar(lark)` and `model_identity()`.
    """

    def load_tokenizer(self) -> Tokenizer:
        """Returns the model's tokenizer. It may block the first time, and is cheap afterwards."""
        ...

    def stream(self, request: Request) -> Generator[Token, None, None]:
        """Yields each token, the end token included. Closing it cancels the request."""
        ...

    def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        """Yields what `stream` does, without blocking the event loop."""
        ...


def fingerprint_of(ids: Mapping[str, int]) -> str:
    """Digests a vocabulary. Checkpoints store the result, so it must never change."""
    return hashlib.sha256(ascii(sorted(ids.items())).encode()).hexdigest()[:16]


def is_partial(token: int, tokenizer: Tokenizer) -> bool:
    """Tells whether a token starts or ends inside a character."""
    return "\N{REPLACEMENT CHARACTER}" in tokenizer.decode([token])


def check_token_ids(ids: Sequence[int], tokenizer: Tokenizer, name: str) -> None:
    for token in ids:
        if type(token) is not int or not 0 <= token < tokenizer.vocab_size:
            raise ValueError(
                f"{name} holds {token!r}, but token ids are integers "
                f"from 0 to {tokenizer.vocab_size - 1}."
            )


def check_request(request: Request, tokenizer: Tokenizer) -> None:
    """Refuses a request up front, so that it cannot fail the batch that it would join."""
    length, wanted = len(request.context), request.max_new_tokens
    if not length:
        raise ValueError("The context is empty.")
    if type(wanted) is not int or wanted < 1:
        raise ValueError(f"max_new_tokens must be an integer of at least 1, not {wanted!r}.")
    if length + wanted > tokenizer.context_window:
        raise ValueError(
            f"A context of {length} tokens and {wanted} new ones do not fit "
            f"the model's context window of {tokenizer.context_window}."
        )
    if not 0 <= request.temperature < math.inf:
        raise ValueError(f"temperature must be 0 or more, not {request.temperature!r}.")
    if request.top_k is not None and (type(request.top_k) is not int or request.top_k < 1):
        raise ValueError(f"top_k must be an integer of at least 1, not {request.top_k!r}.")
    if not 0 < request.top_p <= 1:
        raise ValueError(f"top_p must be above 0 and at most 1, not {request.top_p!r}.")
    if type(request.seed) is not int or not 0 <= request.seed < 2**63:
        raise ValueError(f"seed must be an integer from 0 to 2**63 - 1, not {request.seed!r}.")
    for rank in request.ranks:
        if type(rank) is not int or not 1 <= rank <= tokenizer.vocab_size:
            raise ValueError(f"Ranks run from 1 to {tokenizer.vocab_size}, not {rank!r}.")
    if request.grammar and request.grammar.start not in range(length + 1):
        raise ValueError(f"A grammar must start from 0 to {length}, not {request.grammar.start!r}.")
    check_token_ids(request.context, tokenizer, "The context")
