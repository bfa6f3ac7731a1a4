"""Turns the tokens of one piece of generated text into characters, and finds where it ends."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal, Self

from ...llm_backends import Token, Tokenizer

FinishReason = Literal["stop", "length"]

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# A multiple of the three tokens that may spell U+FFFD itself, so that no cut falls inside one.
_MAX_WINDOW_TOKENS = 12
_MIN_LOOP_CHARACTERS = 600


class Pieces:
    """A text as the pieces that its tokens add. It relates characters and tokens."""

    def __init__(self, pieces: Iterable[str] = ()) -> None:
        self.pieces: list[str] = list(pieces)
        """The text that each token adds. A character split over several belongs to the last."""
        self.text = "".join(self.pieces)
        self.offsets: list[int] = [0, *accumulate(map(len, self.pieces))]
        """Where each token starts in `text`, and then where the last one ends."""

    def offset_of(self, place: int) -> int:
        """Returns where the token at `place` starts, or the text's length if there is none."""
        return self.offsets[min(place, len(self.pieces))]

    def token_at(self, offset: int) -> int:
        """Returns the index of the token that holds a character, or past the text their count."""
        return bisect_right(self.offsets, offset) - 1

    def tokens_of(self, start: int, end: int) -> range:
        """Returns the tokens that spell `text[start:end]`, with all bytes of a split character."""
        first = bisect_left(self.offsets, self.offsets[self.token_at(start)])
        return range(first, bisect_left(self.offsets, end))


class Transcript(Pieces):
    """One piece of generated text, which grows by `add` until it has a `finish_reason`.

    `tokens` holds neither the end token nor any part of a stop string. `ends_before` sees each
    new token in place, and may end the transcript without it. `reply_stop` is like `stop`, but
    ends only the reply that follows `thought_end`. With `ends_loops`, a text that only repeats
    itself is cut off as if by its limit.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        context: Sequence[int],
        *,
        max_tokens: int,
        stop: Sequence[str] = (),
        reply_stop: Sequence[str] = (),
        thought_end: str = "",
        ends_before: Callable[["Transcript"], FinishReason | None] = lambda _: None,
        ends_loops: bool = False,
    ) -> None:
        super().__init__()
        self.context = context
        self.max_tokens = max_tokens
        self.received: list[Token] = []
        self.tokens: list[Token] = []
        self.finish_reason: FinishReason | None = None
        self.discarded = 0
        """How many tokens were decoded for other texts, which this one replaced."""
        self.sure_at: int | None = None
        """After how many tokens its thought was ended, because the answer was sure."""
        self.boundaries = [0]
        """The token counts at which a character ends."""
        self._tokenizer = tokenizer
        self._stop, self._reply_stop, self._thought_end = stop, reply_stop, thought_end
        self._ends_before, self._ends_loops = ends_before, ends_loops
        # A token's text depends on the one before, so each is decoded behind its predecessors.
        self._window = _last_character(tokenizer, context)
        self._window_offset = len(tokenizer.decode(self._window))

    @classmethod
    def finished(
        cls,
        tokenizer: Tokenizer,
        context: Sequence[int],
        tokens: Iterable[Token],
        reason: FinishReason = "stop",
    ) -> Self:
        """Makes a transcript of exactly these tokens: no stop string or limit applies."""
        text = cls(tokenizer, context, max_tokens=0).replay(tokens)
        text.finish_reason = reason
        return text

    @property
    def token_ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    @property
    def probs(self) -> list[float]:
        return [token.prob for token in self.tokens]

    @property
    def probs_with_end(self) -> list[float]:
        return [token.prob for token in [*self.tokens, *self.end]]

    @property
    def gaps(self) -> list[float]:
        return [token.gap for token in self.tokens]

    @property
    def end(self) -> list[Token]:
        """The end token in a list, or an empty list if something else ended the text."""
        return [token for token in self.received[-1:] if token.id in self._tokenizer.end_ids]

    @property
    def settled(self) -> int:
        """Counts the tokens that are sure to stay, whatever follows."""
        if self.finish_reason:
            return len(self.tokens)
        return self.boundary_before(self._partial_stop_offset())

    def prefix(self, count: int) -> list[int]:
        """Returns the ids that the model had read after `count` tokens, the context included."""
        return [*self.context, *self.token_ids[:count]]

    def boundary_before(self, offset: int) -> int:
        """Counts the most tokens that spell whole characters and end at or before `offset`."""
        count = bisect_right(self.boundaries, offset, key=self.offsets.__getitem__)
        return self.boundaries[count - 1]

    def replay(self, tokens: Iterable[Token]) -> Self:
        """Adds tokens that were decoded before, up to one that ends the transcript."""
        for token in tokens:
            if not self.finish_reason:
                self.add(token)
        return self

    def add(self, token: Token) -> None:
        self.received.append(token)
        if token.id in self._tokenizer.end_ids:
            self.finish_reason = "stop"
            return
        start = len(self.text)
        self._append(token)
        found = [
            self.text.find(stop, max(least, start - len(stop))) for stop, least in self._stops()
        ]
        if offsets := [offset for offset in found if offset >= 0]:
            self._finish_at("stop", min(offsets))
        elif reason := self._ends_before(self):
            self._finish(reason, len(self.tokens) - 1)
        elif self._ends_loops and is_looping(self.text):
            self._finish("length", self.boundaries[-1])
        elif len(self.tokens) == self.max_tokens:
            # A cut-off "\nQ" would still lead the model into a new question.
            offset = self._partial_stop_offset()
            if self.text[offset:].strip():
                self._finish_at("length", offset)
            else:
                self._finish("length", self.max_tokens)

    def _append(self, token: Token) -> None:
        self._window.append(token.id)
        decoded = self._tokenizer.decode(self._window)
        whole, offset = decoded.rstrip(_INCOMPLETE), self._window_offset
        piece = whole and _INCOMPLETE * -offset + whole[max(offset, 0) :]
        self._window_offset += len(piece)
        self.tokens.append(token)
        self.pieces.append(piece)
        self.text += piece
        self.offsets.append(len(self.text))
        if not decoded.endswith(_INCOMPLETE):
            self._window = [token.id for token in self.tokens[self.boundaries[-1] :]]
            self._window_offset = len(self._tokenizer.decode(self._window))
            self.boundaries.append(len(self.tokens))
        elif (len(self.tokens) - self.boundaries[-1]) % _MAX_WINDOW_TOKENS == 0:
            self._shorten_window()

    def _shorten_window(self) -> None:
        """Drops the start of a long run of U+FFFD. A negative offset counts those still to add."""
        # The last three tokens may be an unfinished character, so lengths are taken before them.
        before, after, decode = (
            self._window,
            self._window[-_MAX_WINDOW_TOKENS:],
            self._tokenizer.decode,
        )
        if len(self.tokens) - self.boundaries[-1] > _MAX_WINDOW_TOKENS:
            self._window_offset -= len(decode(before[:-3])) - len(decode(after[:-3]))
            self._window = after

    def _stops(self) -> list[tuple[str, int]]:
        """Lists the stop strings that now apply, each with the offset from which it does."""
        stops = [(stop, 0) for stop in self._stop]
        if self._reply_stop and (reply := self.text.partition(self._thought_end)[2].lstrip()):
            stops += [(stop, len(self.text) - len(reply)) for stop in self._reply_stop]
        return stops

    def _partial_stop_offset(self) -> int:
        """Finds where the text's end begins to look like a stop string, or else its length."""
        beginnings = (stop[:n] for stop, _ in self._stops() for n in range(1, len(stop)))
        return len(self.text) - max(map(len, filter(self.text.endswith, beginnings)), default=0)

    def _finish_at(self, reason: FinishReason, offset: int) -> None:
        """Ends the text at a character. A token that is cut is spelt again, unless now blank."""
        keep = self.boundary_before(offset)
        text, cut = self.text[:offset], self.tokens[keep:]
        self._finish(reason, keep)
        if (rest := text[len(self.text) :]).strip():
            ids = spelt(self._tokenizer, rest)[: self.max_tokens - keep]
            self.tokens += [replace(cut[0], id=ids[0]), *(Token(id, 1.0, 1.0) for id in ids[1:])]
            self.boundaries.append(len(self.tokens))
            self.pieces += [*[""] * (len(ids) - 1), rest]
            self.offsets += [*[len(self.text)] * (len(ids) - 1), offset]
            self.text = text

    def _finish(self, reason: FinishReason, keep: int) -> None:
        self.finish_reason = reason
        del self.tokens[keep:], self.pieces[keep:], self.offsets[keep + 1 :]
        del self.boundaries[bisect_right(self.boundaries, keep) :]
        self.text = "".join(self.pieces)


def is_looping(text: str) -> bool:
    """Tells whether a text ends with one passage three times running, and a long stretch of it.

    A thought restates its lists and grids as it works, but with other text between them.
    """
    end = text[-_MIN_LOOP_CHARACTERS:]
    if (earlier := text.rfind(end, 0, -1)) < 0:
        return False
    period = len(text) - len(end) - earlier
    return text.endswith(text[-period:] * 3)


def spelt(tokenizer: Tokenizer, text: str) -> list[int]:
    """Encodes text that goes on from other text, where some tokenizers would put a space first."""
    lead, both = tokenizer.encode("\n"), tokenizer.encode("\n" + text)
    return (both[: len(lead)] == lead and both[len(lead) :]) or tokenizer.encode(text) or lead


def _last_character(tokenizer: Tokenizer, context: Sequence[int]) -> list[int]:
    """Returns the fewest last tokens of `context` that decode whole."""
    for count in range(1, _MAX_WINDOW_TOKENS + 1):
        if _INCOMPLETE not in tokenizer.decode(context[-count:]):
            return list(context[-count:])
    return []
