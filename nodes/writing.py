"""Having the model write: reasoning, and the answer that follows it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..llm_backends import Request, Token
from .run import Run
from .state import Task
from .transcript import Transcript


def new_transcript(
    run: Run[Any], task: Task, after: Sequence[int], max_tokens: int, *, one_line: bool = False
) -> Transcript:
    """An empty transcript that follows the prompt and `after`."""
    return Transcript(
        run.tokenizer,
        [*task["token_ids"], *after],
        max_tokens=max_tokens,
        stop=[*task["stop"], *run.settings.stop],
        one_line=one_line,
    )


async def write(
    run: Run[Any],
    transcript: Transcript,
    label: Mapping[str, object],
    *,
    temperature: float = 0.0,
    seed: int = 0,
    ranks: Sequence[int] = (),
    pause: Callable[[], bool] = lambda: False,
) -> None:
    """Extends `transcript` until it ends or `pause()`, and streams all its text under `label`."""
    streamed = 0

    def stream_settled_text() -> None:
        nonlocal streamed
        settled = transcript.settled
        if text := "".join(transcript.pieces[streamed:settled]):
            run.emit({"type": "token", **label, "text": text})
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
            temperature=temperature,
            seed=seed,
            ranks=ranks,
        )
        await run.decode(request, take)


async def write_answer(
    run: Run[Any], task: Task, reasoning_ids: Sequence[int], label: Mapping[str, object]
) -> Transcript:
    """Appends the answer template to the reasoning, in the same turn, and reads one line."""
    after = [*reasoning_ids, *run.tokenizer.encode(run.settings.answer_template)]
    answer = new_transcript(run, task, after, run.settings.max_answer_tokens, one_line=True)
    await write(run, answer, {**label, "part": "answer"})
    return answer


def answer_room(run: Run[Any]) -> int:
    """The most tokens that `write_answer` adds to the context."""
    return len(run.tokenizer.encode(run.settings.answer_template)) + run.settings.max_answer_tokens


async def peek(run: Run[Any], context: Sequence[int], ranks: Sequence[int]) -> tuple[Token, ...]:
    """The tokens at `ranks` that could follow `context`."""
    found: list[Token] = []

    def take(token: Token) -> bool:
        found.extend(token.alternatives)
        return False

    await run.decode(Request(context, max_new_tokens=1, ranks=ranks), take)
    return tuple(found)
