"""Decodes or scores a request on a server, and resumes it when a reply ends early."""

import math
import random
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from ..protocol import Request, Token, is_partial
from ..templates.tokenizer import HFTokenizer
from .connection import Connection, TransientError
from .dialects import Dialect, Logprobs, Scored

# A sampled token that the server left out is drawn again from among this many.
_REDRAW_AMONG = 1000
# How vLLM and SGLang refuse a number of alternatives.
_TOO_MANY_ASKED_FOR = ("greater than max allowed", "top_logprobs must be", "Lower top_logprobs_num")
_UNREADABLE = (AttributeError, LookupError, TypeError, ValueError)


class TooFewAlternatives(ValueError):
    """The server does not report as many of a step's likeliest tokens as were asked for."""


@dataclass(frozen=True)
class Server:
    """One model on a server. `details` tell it from others of the same name."""

    connection: Connection
    dialect: Dialect
    model: str
    tokenizer: HFTokenizer
    details: Mapping[str, object]
    applies_temperature: bool = False

    def is_done(self, request: Request, made: list[int]) -> bool:
        return len(made) == request.max_new_tokens or bool(self.tokenizer.end_ids & {*made[-1:]})

    async def decode(
        self, request: Request, take: Callable[[Token], object], **options: Any
    ) -> None:
        """Hands each token to `take`, until the text ends or that returns False."""
        if self.applies_temperature and request.temperature not in (0, 1):
            raise ValueError(
                "The server reports probabilities after the temperature, and backtrail needs the "
                f"model's own. {self.dialect.for_plain_probabilities}, or use temperature 0 or 1."
            )
        made: list[int] = []

        async def go_on() -> bool:
            before = len(made)
            try:
                async with aclosing(self._steps(rest_of(request, made), **options)) as steps:
                    async for step in steps:
                        is_wanted = take(_token(step, request)) is not False
                        made.append(step.chosen[0])
                        if not is_wanted or self.is_done(request, made):
                            return False
            except TransientError:
                if len(made) == before:  # after progress, the count of retries starts again
                    raise
            if len(made) == before:
                raise TransientError("ended its reply without a token")
            return True

        while await self.connection.retrying(go_on):
            pass

    async def first_token(self, request: Request, **options: Any) -> Token:
        found: list[Token] = []
        await self.decode(replace(request, max_new_tokens=1), found.append, **options)
        return found[0]

    async def echo(
        self, request: Request, ids: Sequence[int], take: Callable[[Token], object]
    ) -> None:
        """Hands `take` as many of `ids` as the server will score as part of one prompt."""
        start, count = len(request.context), max([2, *request.ranks])
        ids = ids[: self.tokenizer.context_window - start - 1]  # the server adds a token
        if not (ids and (options := self.dialect.echo_options(start))):
            return
        whole = Request([*request.context, *ids], max_new_tokens=1)
        # A gateway may refuse the options or ignore them.
        with suppress(*_UNREADABLE):
            body = self._body(whole, count, stream=False, **options)
            reply = await self.connection.fetch(self.dialect.path, body)
            for id, step in zip(ids, self.dialect.echoed(reply, start), strict=False):
                if step.chosen[0] != id:
                    return
                take(_token(self._checked(_sorted(step), count), request))

    def _body(self, request: Request, count: int, **options: Any) -> dict[str, Any]:
        body = {"model": self.model, **self.dialect.body(request, count), **options}
        if self.dialect.adapter_key and self.details.get("base"):
            body[self.dialect.adapter_key] = self.model
        return body

    async def _steps(self, request: Request, **options: Any) -> AsyncGenerator[Logprobs]:
        count, seen, held = max([2, *request.ranks]), list[int](), list[Logprobs]()
        body = self._body(request, count, stream=True, **options)
        has_left_one_out = True
        try:
            async with aclosing(self.connection.events(self.dialect.path, body)) as events:
                async for event in events:
                    if (steps := self._read(event, len(seen), count)) is None:
                        break
                    seen += [step.chosen[0] for step in steps]
                    held += steps
                    if held and self.dialect.met_an_end_token(event):
                        held[-1] = self._as_an_end(held[-1])
                    while len(held) > (self.dialect.sends_finish_reason_late and bool(steps)):
                        yield held.pop(0)
                else:
                    has_left_one_out = False
        except ValueError as error:
            if any(sign in str(error) for sign in _TOO_MANY_ASKED_FOR):
                raise self._too_few(count, "fewer") from None
            raise
        except TransientError as fault:
            if not self.dialect.is_skipped_token_error(str(fault)):
                raise
        for step in held:
            yield step
        if has_left_one_out and not options:
            yield await self._left_out_step(rest_of(request, seen))

    def _as_an_end(self, step: Logprobs) -> Logprobs:
        """Replaces a token that only the server treats as an end with one of our end tokens."""
        theirs, ends = step.chosen[0], self.tokenizer.end_ids
        closing = self.tokenizer.chat_format.close_thinking
        # A server may also stop at the end of the thinking, and the reply must still follow.
        if not ends or theirs in (*ends, self.tokenizer.encode(closing, verbatim=True)[0]):
            return step

        def renamed(scored: Scored) -> Scored:
            return (min(ends), scored[1]) if scored[0] == theirs else scored

        return Logprobs(renamed(step.chosen), list(map(renamed, step.likeliest)))

    async def _left_out_step(self, request: Request) -> Logprobs:
        """Recovers a step that the server did not report, by forcing a whole character there."""
        among = min(_REDRAW_AMONG if request.temperature else 1, self.tokenizer.vocab_size)
        peek = Request(request.context, max_new_tokens=1, ranks=[*request.ranks, among])
        forcing = self.dialect.force_options(self.tokenizer.encode("a")[-1])
        steps = [step async for step in self._steps(peek, **forcing)]
        if not steps:
            raise TransientError("ended its reply without a token")
        likeliest = steps[0].likeliest
        partial = [s for s in likeliest[: request.top_k] if is_partial(s[0], self.tokenizer)]
        if not (request.temperature and partial):
            return Logprobs(likeliest[0], likeliest)
        weights = [math.exp((s[1] - partial[0][1]) / request.temperature) for s in partial]
        return Logprobs(random.Random(request.seed).choices(partial, weights)[0], likeliest)

    def _read(self, event: Any, seen: int, count: int) -> list[Logprobs] | None:
        try:
            if (found := self.dialect.steps(event, seen)) is None:
                return None
            steps = [_sorted(step) for step in found]
        except _UNREADABLE:
            raise ValueError(
                f"The server at {self.connection.url} returns no probabilities with token ids. Use "
                "vLLM, SGLang or llama.cpp's server directly, with speculative decoding off."
            ) from None
        return [self._checked(step, count) for step in steps]

    def _checked(self, step: Logprobs, count: int) -> Logprobs:
        if len(step.likeliest) < count:
            raise self._too_few(count, str(len(step.likeliest)))
        if not step.likeliest[0][1] <= 1e-3:
            advice = self.dialect.for_plain_probabilities
            raise ValueError(f"The server's scores are not log probabilities. {advice}.")
        return step

    def _too_few(self, count: int, returned: str) -> ValueError:
        return TooFewAlternatives(
            f"This run needs the {count} likeliest tokens of a step, and the server returns "
            f"{returned}. {self.dialect.for_more_alternatives.format(count=count)}, or lower k."
        )


def rest_of(request: Request, made: list[int]) -> Request:
    return replace(
        request,
        context=[*request.context, *made],
        max_new_tokens=request.max_new_tokens - len(made),
        seed=(request.seed + len(made)) % 2**63,
    )


def _sorted(step: Logprobs) -> Logprobs:
    return Logprobs(step.chosen, sorted(step.likeliest, key=lambda scored: -scored[1]))


def _token(step: Logprobs, request: Request) -> Token:
    ranked = [(token, min(1.0, math.exp(logprob))) for token, logprob in step.likeliest]
    gap = ranked[0][1] - ranked[1][1]
    alternatives = tuple(Token(*ranked[rank - 1], gap) for rank in request.ranks)
    return Token(step.chosen[0], min(1.0, math.exp(step.chosen[1])), gap, alternatives)
