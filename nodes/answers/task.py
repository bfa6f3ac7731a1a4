"""Prepares the task that both methods begin with: the prompt, and any thinking before it."""

from collections.abc import Callable, Mapping
from typing import Any

from ...llm_backends import Tokenizer
from ..decoding import thinking
from ..prompt.reading import encode_input
from ..runtime.run import Run
from ..runtime.state import PreparedTask
from .formats import format_of


async def read_task(
    state: Mapping[str, Any],
    run: Run[Any],
    room: Callable[[PreparedTask], int],
    lower: str,
) -> PreparedTask:
    """Encodes the input, and opens a thinking block if the model would.

    A prompt that leaves fewer than `room(task)` tokens of the window is refused, with the advice
    to reduce the settings that `lower` names.
    """
    task, template_thinks = await run.call(encode_input, state, run)
    _check_room(task, run.tokenizer, room(task), lower)
    if not task["thinking"] and (opening := await thinking.opening(run, task, template_thinks)):
        task["token_ids"] += opening
        task["thinking"] = True
        _check_room(task, run.tokenizer, room(task), lower)
    # A short answer is searched for inside the block. Every other kind starts after it.
    if task["thinking"] and not format_of(task).follows_reasoning:
        _check_room(task, run.tokenizer, room(task) + run.settings.max_new_tokens, lower)
        task = await thinking.think_first(run, task)
    return task


def _check_room(
    task: PreparedTask, tokenizer: Tokenizer, needed: int, settings_to_lower: str
) -> None:
    length, window = len(task["token_ids"]), tokenizer.context_window
    advice = f" {getattr(tokenizer, 'window_advice', '')}".rstrip()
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
