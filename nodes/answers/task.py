"""Prepares the task that both methods begin with: the prompt, and any thinking before it."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ..decoding import thinking
from ..prompt.passages import asks_something, passages_that_answer, read_passages
from ..prompt.reading import encode_input, question_asked
from ..prompt.size import PromptTooLongError, room_after
from ..runtime.run import Run
from ..runtime.settings import changed
from .formats import format_of
from .kind import kind_of_turn

R = TypeVar("R", bound=Run[Any])


async def read_task(state: Mapping[str, Any], run: R, room: Callable[[R], int], lower: str) -> R:
    """Returns the run with its task: the encoded input, and an open block if the model thinks.

    A prompt that leaves fewer than `room(run)` tokens of the window is refused, with the advice
    to reduce the settings that `lower` names, unless the run may lower `max_new_tokens` itself.
    """
    run = await with_prompt(state, run, room, lower)
    task = run.task
    # A short answer is searched for inside the block. Every other kind starts after it.
    if task["thinking"] and not format_of(task).follows_reasoning:
        run = await run.call(_with_room, run, lambda r: room(r) + r.settings.max_new_tokens, lower)
        task.update(await thinking.think_first(run))
    return run


async def with_prompt(state: Mapping[str, Any], run: R, room: Callable[[R], int], lower: str) -> R:
    """Returns the run with its prompt and its kind of answer, before any thinking."""
    passages, is_question, support = await _passages_to_read(state, run)
    task, template_thinks = await run.call(encode_input, state, run, passages, is_question)
    if support is not None:
        task["support"] = support
    run = replace(run, task=task)
    await run.call(format_of(task).check, run)
    run = await run.call(_with_room, run, room, lower)
    if not task["thinking"] and (opening := await thinking.opening(run, template_thinks)):
        task["token_ids"] += opening
        task["thinking"] = True
        run = await run.call(_with_room, run, room, lower)
    if "answer_format" not in task:
        kind, task["trial_tokens"] = await kind_of_turn(run)
        # Only sentences can be cited.
        task["answer_format"] = "text" if kind == "short" and "passages" in task else kind
    # A search would wait for every path that rambles.
    is_searched = format_of(task).follows_reasoning and getattr(run.settings, "k", None) != 1
    if (most := run.settings._up_to) > run.settings.max_new_tokens and not is_searched:
        task["max_new_tokens"] = most
        run = replace(run, settings=changed(run.settings, {"max_new_tokens": most}))
        run = await run.call(_with_room, run, room, lower)
    return run


async def _passages_to_read(
    state: Mapping[str, Any], run: Run[Any]
) -> tuple[list[str] | None, bool, float | None]:
    """Returns the passages to read, whether a question is asked, and how likely they answer it.

    All are read for an object, a call or a request that asks nothing, such as for a summary.
    """
    settings, passages = run.settings, read_passages(state)
    question = await run.call(question_asked, state) if passages else ""
    is_question = bool(question) and await asks_something(run, question)
    is_whole = settings.grounding == "off" or settings.tools or settings.response_schema
    if is_whole or not (passages and is_question):
        return passages, is_question, None
    kept, support = await passages_that_answer(run, question, passages)
    return [text if index in kept else "" for index, text in enumerate(passages)], True, support


def _with_room(run: R, room: Callable[[R], int], settings_to_lower: str) -> R:
    length, window = len(run.task["token_ids"]), run.tokenizer.context_window
    advice = f" {getattr(run.tokenizer, 'window_advice', '')}".rstrip()
    free = room_after(length, run.tokenizer, advice)
    if (needed := room(run)) <= free:
        return run

    def limited_to(tokens: int) -> R:
        return replace(run, settings=changed(run.settings, {"max_new_tokens": tokens}))

    if run.settings._fits_the_window:
        limits = range(1, run.settings.max_new_tokens)
        if most := bisect_right(limits, free, key=lambda n: room(limited_to(n))):
            run.task["max_new_tokens"] = most
            return limited_to(most)
        needed, settings_to_lower = room(limited_to(1)), ""
    raise PromptTooLongError(
        f"The prompt has {length} tokens and the run needs {needed} more, but the model's "
        f"context window holds {window}. Shorten the prompt"
        f"{settings_to_lower and f', or lower {settings_to_lower}'}.{advice}"
    )
