"""Enforces a grammar on the client, since servers cannot start one in the middle of a text."""

import math
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from ..common.grammars import Constraint, allows, certain_token
from ..common.sampler import draw, token_at
from ..protocol import Request, Token
from ..scoring import TOP_COUNTS
from .decoder import Server, TooFewAlternatives, rest_of

# The largest share of the allowed probability that may go unseen at a choice among few tokens.
_TOLERANCE = 0.02
_MAX_SINGLE_LOOKUPS = 20
_LEAST_PROBABILITY = 1e-300


class _Choice:
    """What is known of the allowed tokens at one step, from the server's likeliest ones."""

    def __init__(self, free: Token, mask: bytes, vocab_size: int) -> None:
        self.free, self._mask, self._vocab_size = free, mask, vocab_size
        self._bits = int.from_bytes(mask, "little")
        self.seen: dict[int, float] = {}
        self._unlisted = self._ceiling = 1.0  # bounds on all unseen tokens, and on each
        self.learn(free)

    def learn(self, step: Token) -> None:
        self._unlisted = min(self._unlisted, 1 - sum(token.prob for token in step.alternatives))
        if step.alternatives:
            self.cap_unseen(step.alternatives[-1].prob)
        for token in (step, *step.alternatives):
            if allows(self._mask, token.id):
                self.seen.setdefault(token.id, max(token.prob, _LEAST_PROBABILITY))

    def cap_unseen(self, prob: float) -> None:
        self._ceiling = min(self._ceiling, prob)

    def unseen(self) -> list[int]:
        return [t for t in range(self._vocab_size) if allows(self._mask, t) and t not in self.seen]

    def is_clear(self) -> bool:
        """Tells whether the allowed tokens not yet seen have a negligible probability."""
        count = self._bits.bit_count()
        if count == 1 or (self.seen and self._is_free_text()):
            return True
        most = min(self._unlisted, (count - len(self.seen)) * self._ceiling)
        return bool(self.seen) and most <= _TOLERANCE * sum(self.seen.values())

    def token(self, request: Request, rng: random.Random) -> Token:
        mass = sum(self.seen.values())
        if self._bits.bit_count() == 1:
            return certain_token(self._bits.bit_length() - 1, request.ranks, mass)
        if self._is_free_text():  # where nearly all that was not listed is allowed
            forbidden = (t.prob for t in self.free.alternatives if t.id not in self.seen)
            mass = max(mass, 1 - sum(forbidden))
        ids = sorted(self.seen, key=self.seen.__getitem__, reverse=True)
        probs = [self.seen[token] / mass for token in ids]
        # Drawing again only after a forbidden draw gives the renormalised distribution.
        index = ids.index(self.free.id) if self.free.id in ids else draw(probs, request, rng)
        return token_at([*ids, ids[0]], probs, index, request.ranks, min(mass, 1.0))

    def _is_free_text(self) -> bool:
        return self._bits.bit_count() > self._vocab_size / 2


class ConstrainedDecoder:
    """Accepts the server's tokens while the grammar allows them, and else chooses one itself."""

    def __init__(
        self,
        server: Server,
        request: Request,
        constraint: Constraint,
        deliver: Callable[[Token], object],
    ) -> None:
        self._server, self._request, self._constraint = server, request, constraint
        self._deliver = deliver
        self._made: list[int] = []
        self._unclear: _Choice | None = None

    async def run(self) -> None:
        while not self._server.is_done(self._request, self._made):
            if (end := self._constraint.forced_end()) is not None:
                self._deliver(certain_token(end, self._request.ranks))
                return
            if choice := self._unclear:
                await self._look_further(choice)
                self._settle(choice)
            else:
                rest = rest_of(self._request, self._made)
                width = max([TOP_COUNTS[0], *rest.ranks])
                await self._server.decode(self._widened(rest, width), self._take)

    def _take(self, free: Token) -> bool:
        """Handles one step of a reply. Returns whether the reply's later steps can be used."""
        choice = _Choice(free, self._constraint.mask, self._server.tokenizer.vocab_size)
        if not choice.is_clear():
            self._unclear = choice
            return False
        return self._settle(choice) == free.id and self._constraint.forced_end() is None

    def _settle(self, choice: _Choice) -> int:
        rng = random.Random(f"{self._request.seed} {len(self._made)}")
        token, self._unclear = choice.token(self._request, rng), None
        self._constraint.advance(token.id)
        self._made.append(token.id)
        self._deliver(token)
        return token.id

    async def _look_further(self, choice: _Choice) -> None:
        """Asks for the present step again: with more alternatives, and then among the allowed."""
        server, size = self._server, self._server.tokenizer.vocab_size
        step = Request([*self._request.context, *self._made], max_new_tokens=1)
        with suppress(TooFewAlternatives):
            for width in (*TOP_COUNTS, size):
                if width > len(choice.free.alternatives):
                    choice.learn(await server.first_token(self._widened(step, width)))
                    if choice.is_clear():
                        return
        if server.dialect.max_allowed_ids:
            await self._ask_among_allowed(choice, step)
        if not choice.seen:
            raise ValueError(
                f"ServerBackend cannot follow the grammar on {server.connection.url}, which "
                "reports none of the allowed tokens among a step's likeliest. "
                f"{server.dialect.for_more_alternatives.format(count=size)}."
            )

    async def _ask_among_allowed(self, choice: _Choice, step: Request) -> None:
        """Asks for the best of each group of allowed tokens, and then for the next best of all."""
        dialect, unseen = self._server.dialect, choice.unseen()
        size = dialect.max_allowed_ids
        groups = [unseen[start : start + size] for start in range(0, len(unseen), size)]
        ceilings = [math.inf] * len(groups)  # on each group's unseen tokens
        for _ in range(len(groups) + _MAX_SINGLE_LOOKUPS - 1):
            highest = max(ceilings, default=0.0)
            choice.cap_unseen(highest)
            if not highest or (highest < math.inf and choice.is_clear()):
                return
            index = ceilings.index(highest)
            best = await self._server.first_token(
                step, **dialect.allowed_ids_options(groups[index])
            )
            choice.learn(best)
            groups[index] = [token for token in groups[index] if token not in choice.seen]
            ceilings[index] = best.prob if groups[index] else 0.0

    def _widened(self, request: Request, width: int) -> Request:
        return replace(request, ranks=range(1, min(width, self._server.tokenizer.vocab_size) + 1))
