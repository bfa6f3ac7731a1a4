"""The state of one request in the engine."""

from collections.abc import Sequence

from ...common.grammars import Constraint, certain_token
from ...common.threaded import Deliver, Message
from ...protocol import Request, Token
from .prompt_lookup import PromptLookup


class Job:
    """One request in the engine. Only its thread changes it, but the caller may set `done`."""

    def __init__(
        self,
        request: Request,
        end_ids: frozenset[int],
        deliver: Deliver,
        constraint: Constraint | None = None,
        scored: Sequence[int] = (),
    ) -> None:
        self.request = request
        self.tokens = list(request.context)
        self.max_length = len(self.tokens) + request.max_new_tokens
        self.extra_turn_end = 0  # it is first in the queue until it has this many tokens
        self.done = False
        self.constraint = constraint
        self._scored = list(scored)
        self._lookup = PromptLookup()
        self._end_ids = end_ids
        self._deliver = deliver
        self._end_if_forced()

    def given(self, ahead: int, count: int = 1) -> list[int]:
        """Returns up to `count` of the tokens to be scored, from `ahead` steps on."""
        start = len(self.tokens) - len(self.request.context) + ahead
        return self._scored[start : start + count]

    def guess(self, limit: int, unsure_limit: int) -> list[int]:
        """Returns draft tokens: those to be scored, those a grammar forces, or a few looked up."""
        limit = min(limit, self.max_length - len(self.tokens) - 1)
        if limit > 0 and (given := self.given(0, limit)):
            return given
        if limit > 0 and self.constraint and (forced := self.constraint.forced()):
            return forced[:limit]
        if (limit := min(limit, unsure_limit)) < 1:
            return []
        guess = self._lookup.guess(self.tokens, limit)
        return self.constraint.valid_start(guess) if self.constraint else guess

    def append(self, token: Token) -> None:
        if self.constraint:
            try:
                self.constraint.advance(token.id)
            except ValueError as error:
                self.end(error)
                return
        self.tokens.append(token.id)
        self._send(token)
        if token.id in self._end_ids or len(self.tokens) == self.max_length:
            self.end()
        else:
            self._end_if_forced()

    def end(self, error: Exception | None = None) -> None:
        self._send(error)
        self.done = True

    def _end_if_forced(self) -> None:
        if self.constraint and (end := self.constraint.forced_end()) is not None:
            self._send(certain_token(end, self.request.ranks))
            self.end()

    def _send(self, message: Message) -> None:
        try:
            self._deliver(message)
        except RuntimeError:  # the caller's event loop has closed
            self.done = True
