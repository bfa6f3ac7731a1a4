"""Constrains decoding to a grammar, with llguidance, which is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from ..protocol import Backend, Token

if TYPE_CHECKING:
    from llguidance import LLMatcher

END_BYTE = 256
_MAX_GRAMMARS = 64


def check_grammar(backend: Backend, lark: str) -> None:
    """Raises a ValueError unless `backend` can enforce all of the grammar. It may block."""
    check = getattr(backend, "check_grammar", None)
    if check is None:
        raise ValueError(f"{type(backend).__name__} cannot hold the model's text to a grammar.")
    check(lark)


@lru_cache(maxsize=4096)
def can_enforce(lark: str) -> bool:
    """Tells whether llguidance supports all of a grammar without token ids. It may block."""
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_lark(lark)
    return not any(LLMatcher.validate_grammar_with_warnings(grammar))


@dataclass
class Vocabulary:
    """A tokenizer in the shape that llguidance reads."""

    tokens: Sequence[bytes]
    special_token_ids: Collection[int]
    """The control tokens, which a grammar can ask for only by id."""
    end_ids: Sequence[int]
    encode: Callable[[bytes], list[int]]
    """Encodes text as the model would, but never with a control token."""
    bos_token_id: None = None

    @property
    def eos_token_id(self) -> int:
        return self.end_ids[0]

    def __call__(self, text: bytes) -> list[int]:
        return self.encode(text)


def vocabulary_of(tokenizer: Any) -> Vocabulary:
    """Reads the vocabulary of an `HFTokenizer`."""
    from llguidance import LLTokenizer

    size = tokenizer.vocab_size
    end_ids = sorted(token for token in tokenizer.end_ids if token < size)
    if not end_ids:
        raise ValueError("A grammar needs a model that has an end token.")
    stock = LLTokenizer(tokenizer.as_json(), eos_token=end_ids[0], slices=[])
    known = range(min(size, stock.vocab_size))
    markers = {*end_ids, *filter(stock.is_special_token, known)}

    def encode(text: bytes) -> list[int]:
        # llguidance alone would spell a forced "<think>" with the marker, and then refuse it.
        ids = stock.tokenize_bytes(text)
        return ids if markers.isdisjoint(ids) else stock.greedy_tokenize(text.decode())

    tokens = [stock.decode_bytes([token]) for token in known] + [b""] * (size - len(known))
    return Vocabulary(tokens, sorted(markers), end_ids, encode)


class Grammars:
    """Compiles grammars for one vocabulary, with an LRU cache. Threads may share it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

        end_ids = list(vocabulary.end_ids)
        tokenizer = LLTokenizer(TokenizerWrapper(vocabulary), eos_token=end_ids)
        limits = LLParserLimits(verbose_errors=False)

        def compile_grammar(lark: str) -> LLMatcher:
            grammar = LLMatcher.grammar_from_lark(lark)
            matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
            ignored = matcher.get_grammar_warnings()
            matcher.compute_bitmask()  # some faults show only now
            if cause := matcher.get_error() or "; ".join(ignored):
                raise ValueError(f"The grammar cannot be enforced: {_first_line(cause)}")
            return matcher

        self.compile = lru_cache(_MAX_GRAMMARS)(compile_grammar)
        self._end_id = end_ids[0]

    def constraint(self, lark: str, written: Sequence[int]) -> Constraint:
        return Constraint(self.compile(lark).deep_copy(), written, self._end_id)


class Constraint:
    """Follows one text through its grammar. `mask` has a bit for each token that may come next."""

    def __init__(self, matcher: LLMatcher, written: Sequence[int], end_id: int) -> None:
        self._matcher, self._end_id = matcher, end_id
        self.advance(*written)

    def advance(self, *tokens: int) -> None:
        self._matcher.consume_tokens(list(tokens))
        self.mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise ValueError(f"The grammar has failed: {_first_line(self._matcher.get_error())}")

    def forced(self) -> list[int]:
        """Returns the tokens that must come next, without an end token."""
        return self._matcher.compute_ff_tokens()

    def forced_end(self) -> int | None:
        """Returns an end token if nothing else can follow."""
        return self._end_id if self._matcher.is_stopped() else None

    def valid_start(self, tokens: list[int]) -> list[int]:
        return tokens[: self._matcher.validate_tokens(tokens)]

    def masks_along(self, guess: Sequence[int]) -> list[bytes]:
        """Returns the present mask, and the one after each guessed token."""
        masks = [self.mask]
        if guess:
            ahead = self._matcher.deep_copy()
            for token in guess:
                ahead.consume_token(token)
                masks.append(ahead.compute_bitmask())
        return masks


@cache
def over_bytes() -> Grammars:
    """Returns the grammars of a vocabulary whose ids are the bytes, and then `END_BYTE`."""
    tokens = [bytes([byte]) for byte in range(END_BYTE)] + [b"<end>"]
    return Grammars(Vocabulary(tokens, [END_BYTE], [END_BYTE], list))


def fits(lark: str, text: str) -> bool:
    """Tells whether a grammar without token ids allows a whole text. It may block."""
    spelt = [*text.encode(errors="replace"), END_BYTE]
    return over_bytes().constraint(lark, []).valid_start(spelt) == spelt


def allows(mask: bytes, token: int) -> bool:
    return bool(mask[token // 8] >> token % 8 & 1)


def certain_token(token: int, ranks: Sequence[int], allowed: float = 1.0) -> Token:
    """Makes the token for a step at which the grammar leaves no choice."""
    others = tuple(Token(token, float(rank == 1), 1.0, (), allowed) for rank in ranks)
    return Token(token, 1.0, 1.0, others, allowed)


def _first_line(message: str) -> str:
    return message.strip().partition("\n")[0]
