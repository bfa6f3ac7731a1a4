"""Opens and closes thinking blocks. Both methods work inside one, never on its opening tag."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...llm_backends import Token
from ...llm_backends.templates.chat_format import ASKED
from ..runtime.events import Label
from ..runtime.run import Run
from .generate import new_transcript, peek, record, write
from .transcript import Transcript


def ends_in_open_block(run: Run[Any], ids: Sequence[int]) -> bool:
    """Tells whether a prompt ends with the tag that opens a thinking block."""
    return _text(run, ids).endswith(run.chat.open_thinking)


def is_left_to_the_model(
    run: Run[Any], ids: Sequence[int], template_args: Mapping[str, object]
) -> bool:
    """Tells whether the chat template expects the model to open the block after `ids`.

    Such a template ends without a tag, and with a closed block once thinking is turned off. Some
    go on with the same turn after a tool's result, and then write no block either way.
    """

    def ending(*, thinks: bool) -> str:
        turns, switch = [{"role": "user", "content": ASKED}], {"enable_thinking": thinks}
        prompt = run.tokenizer.encode_chat(turns, **{**template_args, **switch}) or []
        return _text(run, prompt).rpartition(ASKED)[2]

    chat, text = run.chat, _text(run, ids)
    if text.endswith((chat.open_thinking, chat.close_thinking)):
        return False
    return chat.always_thinks or (
        ending(thinks=False).endswith(chat.close_thinking) and text.endswith(ending(thinks=True))
    )


async def opening(run: Run[Any], template_thinks: bool) -> list[int]:
    """Returns the tokens with which the model is about to open a block; none if it is not."""
    if template_thinks:
        return run.tokenizer.encode(run.chat.opening, verbatim=True)
    tag = run.tokenizer.encode(run.chat.open_thinking, verbatim=True)
    # Only a model trained to think has the tag in its template, or a token for it.
    if len(tag) > 1 and not run.chat.template_knows_thinking:
        return []
    for count, token in enumerate(tag):
        if (await peek(run, run.task["token_ids"] + tag[:count], [1]))[0].id != token:
            return []
    [following] = await peek(run, run.task["token_ids"] + tag, [1])
    return [*tag, following.id] if run.tokenizer.decode([following.id]).isspace() else tag


def closing(run: Run[Any], written: Sequence[int]) -> list[int]:
    """Returns the tokens that end the block, if it is still open after `written`."""
    if not run.task["thinking"] or run.chat.close_thinking in run.tokenizer.decode(written):
        return []
    tag = run.tokenizer.encode(run.chat.close_thinking, verbatim=True)
    for begun in range(len(tag) - 1, 0, -1):  # a budget can end inside a marker of several tokens
        if list(written[-begun:]) == tag[:begun]:
            return tag[begun:] + run.tokenizer.encode(run.chat.spacing[2])
    return run.tokenizer.encode(run.chat.closing, verbatim=True)


def skipping(run: Run[Any], ids: Sequence[int]) -> list[int]:
    """Returns the tokens that lead from a prompt straight to the reply, past any thinking."""
    empty = run.chat.no_thought
    text = empty if run.chat.always_thinks and not run.tokenizer.decode(ids).endswith(empty) else ""
    text = run.chat.closing if ends_in_open_block(run, ids) else text
    return run.tokenizer.encode(text, verbatim=True)


def reply_room(run: Run[Any], length: int, reserved: int) -> int:
    """Counts the tokens that `let_reply` may add to a text of `length` after the prompt.

    `reserved` is the part of the context window that must stay free after them.
    """
    wanted = run.settings.max_reply_tokens
    free = run.tokenizer.context_window - len(run.task["token_ids"]) - length - reserved
    limit = min(run.settings.token_limit if wanted is None else wanted, free)
    return max(0, limit) if run.task["thinking"] else 0


async def let_reply(
    run: Run[Any], after: Sequence[int], tokens: Sequence[Token], label: Label, reserved: int
) -> tuple[Transcript, int] | None:
    """Closes the block in `tokens`, which the budget has cut off, and has the model reply greedily.

    It returns the whole text, and the offset from which that may be searched for an answer: past
    the thought, if that is unfinished. It returns None where the settings leave no room to reply.
    """
    ids = [token.id for token in tokens]
    forced = closing(run, [*after, *ids])
    if not (room := reply_room(run, len(after) + len(ids) + len(forced), reserved)):
        return None
    limit = len(ids) + len(forced) + room
    whole = new_transcript(run, after, limit).replay(tokens).boundaries[-1]
    kept = [*tokens[:whole], *(Token(id, 1.0, 1.0) for id in forced)] if forced else tokens
    text = new_transcript(run, after, limit).replay(kept)
    start = len(text.text) if forced else 0
    # The reply alone is recorded, as the model did not choose to close the block.
    await write(run.unrecorded, text, label, streamed=min(whole, text.settled))
    record(run, "answer", text.prefix(len(kept)), text.received[len(kept) :])
    return text, start


def _text(run: Run[Any], ids: Sequence[int]) -> str:
    return run.tokenizer.decode(ids).rstrip()
