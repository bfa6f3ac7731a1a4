"""Prepares the task that both methods begin with: the prompt, and any thinking before it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ..decoding import thinking
from ..prompt.reading import encode_input
from ..runtime.run import Run
from .formats import format_of

R = TypeVar("R", bound=Run[Any])


async def read_task(state: Mapping[str, Any], run: R, room: Callable[[R], int], lower: str) -> R:
    """Returns the run with its task: the encoded input, and an open block if the model thinks.

    A prompt that leaves fewer than `room(run)` tokens of the window is refused, with the advice
    to reduce the settings that `lower` names.
    """
    task, template_thinks = await run.call(encode_input, state, run)
    run = replace(run, task=task)
    _check_room(run, room(run), lower)
    if not task["thinking"] and (opening := await thinking.opening(run, template_thinks)):
        task["token_ids"] += opening
        task["thinking"] = True
        _check_room(run, room(run), lower)
    # A short answer is searched for inside the block. Every other kind starts after it.
    if task["thinking"] and not format_of(task).follows_reasoning:
        _check_room(run, room(run) + run.settings.max_new_tokens, lower)
        task.update(await thinking.think_first(run))
    return run


def _check_room(run: Run[Any], needed: int, settings_to_lower: str) -> None:
    length, window = len(run.task["token_ids"]), run.tokenizer.context_window
    advice = f" {getattr(run.tokenizer, 'window_advice', '')}".rstrip()
    if length >= window:
        raise ValueError(
            f"The prompt is too long: it has {length} tokens, "
            f"and the model's context window holds {window}.{advice}"
        )
    if length + needed > window:
        raise ValueError(
            f"The prompt has {length} tokens and the run needs {needed} more, but the model's "
            f"context window holds {window}. Shorten the prompt, or lower {settings_to_lower}."
            f"{advice}"
        )
