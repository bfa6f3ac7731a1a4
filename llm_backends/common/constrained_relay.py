"""Adds grammars to the backends whose tokenizer is a transformers one."""

import weakref
from functools import partial

from ..protocol import Request, Tokenizer
from .grammars import Constraint, Grammars, vocabulary_of
from .lazy import Lazy
from .relay import Relay

_by_tokenizer = weakref.WeakKeyDictionary[Tokenizer, Lazy[Grammars]]()


class ConstrainedRelay(Relay):
    """A relay that compiles a request's grammar before handing it to the decoding thread."""

    def check_grammar(self, lark: str) -> None:
        self._grammars().compile(lark)

    def _check(self, request: Request) -> None:
        super()._check(request)
        if request.grammar:
            self.check_grammar(request.grammar.lark)

    def _constraint(self, request: Request) -> Constraint | None:
        if not (grammar := request.grammar):
            return None
        return self._grammars().constraint(grammar.lark, request.context[grammar.start :])

    def _grammars(self) -> Grammars:
        tokenizer = self.load_tokenizer()
        if tokenizer not in _by_tokenizer:
            _by_tokenizer.setdefault(tokenizer, Lazy(partial(_load, weakref.proxy(tokenizer))))
        return _by_tokenizer[tokenizer]()


def _load(tokenizer: Tokenizer) -> Grammars:
    return Grammars(vocabulary_of(tokenizer))
