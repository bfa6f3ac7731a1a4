"""Having the model write."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from ..llm_backends import Request, Token
from .events import Label, TokenEvent
from .run import Run
from .state import Task
from .transcript import Transcript


def new_transcript(
    run: Run[Any],
    task: Task,
    after: Sequence[int],
    max_tokens: int,
    *,
    stop: Sequence[str] = (),
    **options: Any,
) -> Transcript:
    """An empty transcript that follows the prompt and `after`."""
    return Transcript(
        run.tokenizer,
        [*task["token_ids"], *after],
        max_tokens=max_tokens,
        stop=[*task["stop"], *run.settings.stop, *stop],
        **options,
    )


def derive_seed(*parts: object) -> int:
    """Depends on nothing else, so a resumed run draws what an uninterrupted one would."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


async def write(
    run: Run[Any],
    transcript: Transcript,
    label: Label,
    *,
    pause: Callable[[], bool] = lambda: False,
    **request_options: Any,
) -> None:
    """Extends `transcript` until it ends or `pause()`, and streams all its text under `label`."""
    streamed = 0

    def stream_settled_text() -> None:
        nonlocal streamed
        settled = transcript.settled
        if text := "".join(transcript.pieces[streamed:settled]):
            run.emit(TokenEvent(type="token", **label, text=text))
        streamed = settled

    def take(token: Token) -> bool:
        transcript.add(token)
        stream_settled_text()
        return not (transcript.finish_reason or pause())

    stream_settled_text()
    if not transcript.finish_reason:
        request = Request(
            [*transcript.context, *transcript.token_ids],
            max_new_tokens=transcript.max_tokens - len(transcript.tokens),
            **request_options,
        )
        await run.decode(request, take)


async def peek(run: Run[Any], context: Sequence[int], ranks: Sequence[int]) -> tuple[Token, ...]:
    """The tokens at `ranks` that could follow `context`."""
    found: list[Token] = []

    def take(token: Token) -> bool:
        found.extend(token.alternatives)
        return False

    await run.decode(Request(context, max_new_tokens=1, ranks=ranks), take)
    return tuple(found)
