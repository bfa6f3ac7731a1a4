"""Finds the forks of a written answer that could change it, and keep to its form."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from ...llm_backends import Token
from ..decoding.forks import Fork, forks_of
from ..decoding.transcript import Transcript
from ..runtime.run import Run
from ..text import Span
from . import format_of

_AFTER_A_STATEMENT = re.compile(r"[^\s:,({\[]\s*\n\Z")


def opening_of(run: Run[Any]) -> list[Token]:
    """Returns the tokens that lead the model straight into its answer, such as a code fence."""
    return [Token(id, 1.0, 1.0) for id in run.tokenizer.encode(format_of(run.task).opening)]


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
