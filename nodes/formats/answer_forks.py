"""Finds the forks of a written answer that could change it, and keep to its form."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...llm_backends import Token
from ..decoding.forks import Fork, forks_of
from ..decoding.transcript import Pieces, Transcript
from ..runtime.run import Run
from ..text import Span
from . import format_of

_AFTER_A_STATEMENT = re.compile(r"[^\s:,({\[]\s*\n\Z")


def opening_of(run: Run[Any]) -> list[Token]:
    """Returns the tokens that lead the model straight into its answer, such as a code fence."""
    return [Token(id, 1.0, 1.0) for id in run.tokenizer.encode(format_of(run.task).opening)]


class Meaning(NamedTuple):
    """The part of a reply that decides what its answer does."""

    text: str
    probs: list[float]
    """For each of the reply's tokens its probability, or 1 if it decides nothing."""
    places: set[int]
    """The tokens that decide something. One of them is the token that ends the answer."""


def meaning_of(run: Run[Any], pieces: Sequence[str], probs: Sequence[float]) -> Meaning:
    """Reads a reply's tokens. `probs` may have one more, which is the end token's."""
    reply, form, places = Pieces(pieces), format_of(run.task), set[int]()
    if region := form.region(run, reply.text):
        places = {*range(reply.token_at(region[0]), reply.tokens_of(*region).stop + 1)}
        for aside in form.asides(reply.text):
            places -= {*reply.tokens_of(*aside)}
    return Meaning(
        "".join(piece if place in places else " " for place, piece in enumerate(pieces)),
        [prob if place in places else 1.0 for place, prob in enumerate(probs)],
        places,
    )


class Choices:
    """The other tokens that the model could have written in the answer within `text`."""

    def __init__(self, run: Run[Any], text: Transcript) -> None:
        self.text, self._run, self._form = text, run, format_of(run.task)
        self.region = self._form.region(run, text.text)
        self._is_wording = self._form.wording(run, text.text)

    def places(self, span: Span) -> range:
        """Returns the tokens that spell `span`, and the next, which could have made it longer."""
        first = self.text.token_at(span[0])
        return range(first, max(first, self.text.tokens_of(*span).stop) + 1)

    def meaningful(self) -> list[Fork]:
        """Lists the forks inside the answer that change more than its wording."""
        return [fork for fork in self._forks(self.region) if not self._rewords(fork)]

    def deciding(self, meaning: Meaning) -> list[Fork]:
        """Lists the forks that could change what code does: those outside an alias, too."""

        def decides(fork: Fork) -> bool:
            start, other = self._change(fork)
            left = self.text.text[start : self.region[1]] if self.region else ""
            only_ends = not (left + other).strip("; \n`")
            return fork.place in meaning.places and other.strip().lower() != "as" and not only_ends

        return list(filter(decides, self.meaningful()))

    def changing(self, span: Span) -> list[Fork]:
        """Lists the forks after which `span` is no longer there as it was."""
        forks = [fork for fork in self._forks(span) if not self._keeps(fork, span)]
        if len(self.text.text[slice(*span)].split()) < 2:  # a faulty name may be a new one
            return forks
        return [f for f in forks if not self._is_wording(*self._change(f))]

    def _forks(self, span: Span | None) -> Iterator[Fork]:
        if not (span and self.region):
            return
        places, inside = self.places(span), self.places(self.region)
        for fork in forks_of(self.text):
            # An answer that ends in its first token is none.
            is_empty = fork.place == inside.start and fork.token.id in self._run.tokenizer.end_ids
            if fork.place in places and fork.place in inside and not is_empty:
                yield fork

    def _change(self, fork: Fork) -> tuple[int, str]:
        """Returns the offset at which a fork leaves the text, and what its token spells."""
        decode, last = self._run.tokenizer.decode, [t.id for t in fork.tokens[-2:-1]]
        return self.text.offset_of(fork.place), decode([*last, fork.token.id])[len(decode(last)) :]

    def _keeps(self, fork: Fork, span: Span) -> bool:
        start, other = self._change(fork)
        rest = self.text.text[start : span[1]]
        if not rest.strip():  # past the span, where only a longer name or number is a change
            return not (self.text.text[:start][-1:] + other[:1]).replace("_", "a").isalnum()
        return other.isspace() or other.strip() == rest.strip()

    def _rewords(self, fork: Fork) -> bool:
        start, other = self._change(fork)
        ahead = list(accumulate(self.text.pieces[fork.place : fork.place + len(other) + 1]))
        # After a whole statement, less indentation ends a block.
        is_less = ahead and not ahead[0].strip(" \t") and len(other) < len(ahead[0])
        if is_less and "\n" not in other and _AFTER_A_STATEMENT.search(self.text.text[:start]):
            return False
        if other.casefold().split() in [one.casefold().split() for one in ahead]:
            return True
        return self._is_wording(start, other)
