"""Prepares the task that both methods begin with: the prompt, and any thinking before it."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from ..decoding import thinking
from ..formats import format_of
from ..formats.json import room_for_an_object
from ..labels.evidence import weigh_labels
from ..prompt.encode import (
    PromptTooLongError,
    encode_input,
    examples_for,
    question_asked,
    room_after,
    text_inputs,
)
from ..prompt.instructions import named_format
from ..prompt.parts import encode_in_parts
from ..runtime.run import Run
from ..runtime.settings import changed
from ..sources.claims import calls_made
from ..sources.passages import asks_something, passages_that_answer, read_passages
from .auto_format import kind_of_turn
from .think_first import think_first

R = TypeVar("R", bound=Run[Any])

MAX_OPEN_TOKENS = 32_768
"""The limit of a text that needs room, if the user has set none."""


async def read_task(state: Mapping[str, Any], run: R, room: Callable[[R], int], lower: str) -> R:
    """Returns the run with its task: the encoded input, and any thinking that comes first.

    A prompt that leaves fewer than `room(run)` tokens of the window is refused, with the advice
    to reduce the settings that `lower` names, unless the run may lower `max_new_tokens` itself.
    """
    run = await with_prompt(state, run, room, lower)
    messages = [] if text_inputs(state) else state["messages"]
    may_call = run.settings.tools and text_inputs(state) in ([], ["question"])
    if may_call or any(message.type == "tool" for message in messages):
        run.task["calls_made"] = await run.call(calls_made, messages, run.task["question"])
    if _thinks_first(run):
        run.task.update(await think_first(run))
    if reordered := run.task.pop("reordered_ids", None):
        run.task["label_evidence"] = await weigh_labels(state, run, reordered)
    return run


async def with_prompt(state: Mapping[str, Any], run: R, room: Callable[[R], int], lower: str) -> R:
    """Returns the run with its prompt and its answer format, before any thinking.

    A question gets the passages that answer it, as many as fit the window. An object or a call gets
    all, if they fit. A request that asks nothing, such as for a summary, needs them all.
    An object's document is read in parts if it does not fit.
    """
    settings, passages = run.settings, read_passages(state)
    question = await run.call(question_asked, state) if passages else ""
    is_question = bool(question) and await asks_something(run, question)
    examples = await run.call(examples_for, state, run)

    async def prompted(shown: list[str] | None, **more: Any) -> R:
        nearest = examples
        while True:
            showing = replace(run, settings=settings.model_copy(update={"examples": nearest}))
            try:
                task, may_think = await run.call(encode_input, state, showing, shown, is_question)
                return await _with_format(replace(run, task=task | more), may_think, room, lower)
            except PromptTooLongError:
                # The user's own few are never dropped, but our choice among many may be halved.
                if not nearest or nearest is settings.examples:
                    raise
                nearest = nearest[(len(nearest) + 1) // 2 :]

    is_object = named_format(settings, ()) == "json" and settings.grounding == "prefer"
    if is_object and not {"prompt", "prompt_ids"} & {*text_inputs(state)}:
        try:
            return await prompted(passages)
        except PromptTooLongError:
            # Of many examples, a part shows only the nearest.
            nearest = examples if examples is settings.examples else examples[-1:]
            showing = replace(run, settings=settings.model_copy(update={"examples": nearest}))
            if not (task := await run.call(encode_in_parts, state, showing, passages, is_question)):
                raise
        run = replace(run, task=task)
        await run.call(format_of(task).check, run)
        if settings.max_new_tokens is None:
            task["is_open_ended"] = True
        return run
    if not (passages and is_question):
        return await prompted(passages)
    if settings.grounding == "off" or settings.tools or settings.response_schema:
        with suppress(PromptTooLongError):
            return await prompted(passages)
    kept, support = await passages_that_answer(run, question, passages)
    while True:
        shown = [passage if i in kept else "" for i, passage in enumerate(passages)]
        try:
            return await prompted(shown, support=support)
        except PromptTooLongError:
            if not (kept := kept[: len(kept) * 3 // 4]):
                raise


async def _with_format(run: R, may_think: bool, room: Callable[[R], int], lower: str) -> R:
    """Opens the thinking block and chooses the answer format. Each step may need more room."""
    task = run.task
    await run.call(format_of(task).check, run)
    run = await run.call(_with_room, run, room, lower)
    if not task["thinking"] and (opening := await thinking.opening(run, may_think)):
        task["token_ids"] += opening
        task["thinking"] = True
        run = await run.call(_with_room, run, room, lower)
    if "answer_format" not in task:
        kind, task["trial_tokens"] = await kind_of_turn(run)
        # Only sentences can be cited.
        task["answer_format"] = "text" if kind == "short" and "passages" in task else kind

    def whole_room(run: R) -> int:
        return room(run) + run.settings.token_limit * _thinks_first(run)

    return await run.call(_with_more_room, run, whole_room, lower)


def _with_more_room(run: R, room: Callable[[R], int], lower: str) -> R:
    """Raises a limit that the user has not set, where the text would be of no use if cut off."""
    most, form = run.steering.get("grow_to", 0), format_of(run.task)
    if run.settings.max_new_tokens is None and run.task["thinking"]:
        most, run.task["is_open_ended"] = most or MAX_OPEN_TOKENS, True
    elif run.settings.max_new_tokens is None and form.name == "json":
        most = most or room_for_an_object(len(run.task["token_ids"]))
        run.task["is_open_ended"] = True
    elif form.follows_reasoning and getattr(run.settings, "k", None) != 1:
        most = 0  # a search would wait for every path that rambles
    if most <= run.settings.token_limit:
        return _with_room(run, room, lower)
    run.task["max_new_tokens"] = most
    return _with_room(_limited_to(run, most), room, lower, may_shrink=True)


def _thinks_first(run: Run[Any]) -> bool:
    """Tells whether the thinking is written once. For a short answer it is searched instead."""
    return run.task["thinking"] and not format_of(run.task).follows_reasoning


def _limited_to(run: R, tokens: int) -> R:
    return replace(run, settings=changed(run.settings, {"max_new_tokens": tokens}))


def _with_room(
    run: R, room: Callable[[R], int], settings_to_lower: str, *, may_shrink: bool = False
) -> R:
    length, window = len(run.task["token_ids"]), run.tokenizer.context_window
    advice = f" {getattr(run.tokenizer, 'window_advice', '')}".rstrip()
    free = room_after(length, run.tokenizer, advice)
    if (needed := room(run)) <= free:
        return run
    if may_shrink or run.steering.get("fit_window"):
        limits = range(1, run.settings.token_limit)
        if most := bisect_right(limits, free, key=lambda n: room(_limited_to(run, n))):
            run.task["max_new_tokens"] = most
            return _limited_to(run, most)
        needed, settings_to_lower = room(_limited_to(run, 1)), ""
    raise PromptTooLongError(
        f"The prompt has {length} tokens and the run needs {needed} more, but the model's "
        f"context window holds {window}. Shorten the prompt"
        f"{settings_to_lower and f', or lower {settings_to_lower}'}.{advice}"
    )
