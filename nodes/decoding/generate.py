"""Has the model write into a transcript, or reads its likeliest next tokens."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...llm_backends import Request, Token
from ...llm_backends.protocol import Grammar
from ..runtime.events import Label, TokenEvent
from ..runtime.run import Run
from ..runtime.state import ModelCall
from .transcript import Transcript
from .turn_end import next_turn, ranks_to_watch


def new_transcript(
    run: Run[Any],
    after: Sequence[int],
    max_tokens: int,
    *,
    stop: Sequence[str] = (),
    **options: Any,
) -> Transcript:
    """Returns an empty transcript that follows the prompt and `after`."""
    users, close = run.settings.stop, run.chat.close_thinking
    # They would leave half a thought to vote on.
    if users and run.task["thinking"] and close not in run.tokenizer.decode(after):
        users, options = (), {**options, "reply_stop": users, "thought_end": close}
    return Transcript(
        run.tokenizer,
        [*run.task["token_ids"], *after],
        max_tokens=max_tokens,
        stop=[*run.task["stop"], *run.chat.stop, *users, *stop],
        ends_loops=run.task.get("is_open_ended", False),
        **options,
    )


def derive_seed(*parts: object) -> int:
    """Makes a seed from `parts` alone, so that a resumed run draws what a whole one would."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def stream(run: Run[Any], transcript: Transcript, label: Label, start: int = 0) -> int:
    """Streams the text that is sure to stay, from token `start` on, and returns where it ends."""
    settled = transcript.settled
    if text := "".join(transcript.pieces[start:settled]):
        run.emit(TokenEvent(type="token", **label, text=text))
    return settled


async def write(
    run: Run[Any],
    transcript: Transcript,
    label: Label,
    *,
    pause: Callable[[], bool] = lambda: False,
    streamed: int = 0,
    ranks: Sequence[int] = (),
    **request_options: Any,
) -> None:
    """Extends `transcript` until it ends or `pause()`.

    Its text goes to the stream under `label`, but for the first `streamed` tokens.
    """
    streamed = stream(run, transcript, label, streamed)
    watched = ranks_to_watch(run) if label["part"] == "reasoning" else ()

    def take(token: Token) -> bool:
        nonlocal streamed
        ending = next_turn(run, transcript.text, token.alternatives[len(ranks) :])
        if watched:
            token = replace(token, alternatives=token.alternatives[: len(ranks)])
        transcript.replay(ending if ending and token.id not in run.tokenizer.end_ids else [token])
        streamed = stream(run, transcript, label, streamed)
        return not (transcript.finish_reason or pause())

    if not transcript.finish_reason:
        request = Request(
            transcript.prefix(len(transcript.tokens)),
            max_new_tokens=transcript.max_tokens - len(transcript.tokens),
            ranks=(*ranks, *watched) if watched else ranks,
            **request_options,
        )
        await run.decode(request, take)
    record(run, label["part"], transcript.context, [*transcript.tokens, *transcript.end])


async def peek(
    run: Run[Any], context: Sequence[int], ranks: Sequence[int], lark: str | None = None
) -> tuple[Token, ...]:
    """Returns the tokens at `ranks` that could follow `context`, or start a grammar there."""
    found: list[Token] = []

    def take(token: Token) -> bool:
        found.extend(replace(one, allowed=token.allowed) for one in token.alternatives)
        record(run, "choice", context, [token])
        return False

    grammar = None if lark is None else Grammar(lark, len(context))
    await run.decode(Request(context, max_new_tokens=1, ranks=ranks, grammar=grammar), take)
    return tuple(found)


def record(run: Run[Any], purpose: str, context: Sequence[int], tokens: Sequence[Token]) -> None:
    """Notes a model call, if the run keeps them."""
    if run.calls is not None:
        ids, probs = [token.id for token in tokens], [token.prob for token in tokens]
        run.calls.append(
            ModelCall(purpose=purpose, context=list(context), token_ids=ids, probs=probs)
        )
