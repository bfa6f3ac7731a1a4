"""Ends a thought once its answer is sure, by trying an answer at its paragraph breaks."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

from ...llm_backends import Token
from ..runtime.events import Label
from ..runtime.run import Run
from ..text import english
from .generate import new_transcript, write
from .thinking import closing
from .transcript import Transcript
from .turn_end import likeliest_ranks

# A trial costs about a dozen tokens, and a long thought seldom ends in its next paragraph.
_MIN_TRIAL_GAP, _MAX_TRIALS_PER_DOUBLING = 40, 6


def exits_early(run: Run[Any]) -> bool:
    return run.task["thinking"] and run.settings.early_exit is not None


async def think_until_sure(
    run: Run[Any],
    text: Transcript,
    label: Label,
    is_sure: Callable[[], Awaitable[bool]],
    *,
    pause: Callable[[], bool] = lambda: False,
    **options: Any,
) -> bool:
    """Like `write`, but returns True as soon as `is_sure()`, and does not go past the thought.

    It asks before the first token, at some paragraph breaks, and where the model ends the thought.
    """
    before, close = len(text.context) - len(run.task["token_ids"]), run.chat.close_thinking
    streamed = due = 0

    def is_due() -> bool:
        return len(text.tokens) >= due and text.text.endswith("\n\n")

    if not (before or text.tokens) and await is_sure():
        return True
    while True:
        gap = (before + len(text.tokens)) // _MAX_TRIALS_PER_DOUBLING
        due = len(text.tokens) + max(_MIN_TRIAL_GAP, gap)
        await write(
            run.unrecorded,
            text,
            label,
            pause=lambda: is_due() or close in text.text or pause(),
            streamed=streamed,
            **options,
        )
        streamed = text.settled
        if text.finish_reason or pause():
            return False
        if (sure := await is_sure()) or close in text.text:
            return sure


async def reason(
    run: Run[Any],
    text: Transcript,
    label: Label,
    *,
    pause: Callable[[], bool] = lambda: False,
    **options: Any,
) -> None:
    """Like `write`, for the reasoning before a short answer. It sets `text.sure_at` on an exit."""
    after = text.context[len(run.task["token_ids"]) :]
    written = [*after, *text.token_ids]
    # Under a verifier a retry follows a rejected answer, of which the model may be just as sure.
    if not (exits_early(run) and closing(run, written)) or (written and run.strategies.verifier):
        return await write(run, text, label, pause=pause, **options)
    ending = list[Token]()

    async def is_sure() -> bool:
        ending.extend(await _sure_ending(run, text))
        return bool(ending)

    if await think_until_sure(run, text, label, is_sure, pause=pause, **options):
        text.sure_at = len(text.tokens)
    elif pause():
        return None
    streamed = text.settled
    return await write(run, text.replay(ending), label, pause=pause, streamed=streamed, **options)


async def _sure_ending(run: Run[Any], text: Transcript) -> list[Token]:
    """Tries an answer after `text`. If it is sure, returns the tokens that end the thought."""
    settings, tokenizer = run.settings, run.tokenizer
    after = text.prefix(len(text.tokens))[len(run.task["token_ids"]) :]
    close = closing(run, after) or tokenizer.encode(run.chat.spacing[2])
    lead = close + tokenizer.encode(english.TRIAL_LEAD)
    room = min(settings.max_answer_tokens, text.max_tokens - len(text.tokens) - len(lead) - 1)
    if room < 1:
        return []
    trial = new_transcript(run, after + lead, room)

    def is_closed() -> bool:
        return trial.text.count("}") > trial.text.count("{")

    def chance() -> float:
        if not is_closed():
            return math.prod(trial.probs)
        # Several tokens close the box, and they differ only in what follows it.
        *inside, last = trial.tokens
        closer = trial.pieces[-1].partition("}")[0] + "}"
        alike = [t.prob for t in last.alternatives if tokenizer.decode([t.id]).startswith(closer)]
        return math.prod(token.prob for token in inside) * max(last.prob, sum(alike))

    def has_ended() -> bool:
        return is_closed() or chance() < settings.early_exit

    quiet = run.quiet.unrecorded
    await write(quiet, trial, {"part": "answer"}, pause=has_ended, ranks=likeliest_ranks(run))
    has_answer = is_closed() and any(map(str.isalnum, trial.text))
    is_sure = has_answer and chance() >= settings.early_exit
    # A conversation wants a whole reply, and a user's extractor the form that they asked for.
    needs_reply = run.task["from_messages"] or settings.answer_pattern or run.strategies.extractor
    if needs_reply or not is_sure:
        text.discarded += len(lead) + len(trial.tokens)
        return _forced(close) if is_sure else []
    answer = [Token(token.id, token.prob, token.gap) for token in trial.tokens]
    return [*_forced(lead), *answer, *_forced([min(tokenizer.end_ids)])]


def _forced(ids: list[int]) -> list[Token]:
    return [Token(id, 1.0, 1.0) for id in ids]
