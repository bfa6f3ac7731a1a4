"""Thinking blocks. Both methods work inside one, never on its opening tag."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..llm_backends import Tokenizer
from .run import Run
from .state import Task
from .writing import peek

OPEN, CLOSE = "<think>", "</think>"

_TAIL_TOKENS = 16


def is_open(text: str) -> bool:
    return text.rfind(OPEN) > text.rfind(CLOSE)


def last_tag(tokenizer: Tokenizer, ids: Sequence[int]) -> str | None:
    """The tag that a prompt ends with. One further back is the user's text, or an old turn's."""
    tail = tokenizer.decode(ids[-_TAIL_TOKENS:]).rstrip()
    return next((tag for tag in (OPEN, CLOSE) if tail.endswith(tag)), None)


def is_left_to_the_model(tokenizer: Tokenizer, template_args: Mapping[str, object]) -> bool:
    """Such a template ends without a tag, and with a closed block once thinking is turned off."""

    def tag(**changed: object) -> str | None:
        turns = [{"role": "user", "content": "?"}]
        ids = tokenizer.encode_chat(turns, **{**template_args, **changed})
        return last_tag(tokenizer, ids or [])

    return tag() is None and tag(enable_thinking=False) == CLOSE


async def opening(run: Run[Any], task: Task, template_thinks: bool) -> list[int]:
    """The tokens with which the model is about to open a block; none if it is not."""
    if template_thinks:
        return run.tokenizer.encode(f"{OPEN}\n", verbatim=True)
    tag = run.tokenizer.encode(OPEN, verbatim=True)
    # Only a model trained to think has a token for the tag. Its next token tells if it will.
    if len(tag) > 1 or (await peek(run, task["token_ids"], [1]))[0].id != tag[0]:
        return []
    [following] = await peek(run, task["token_ids"] + tag, [1])
    return [*tag, following.id] if run.tokenizer.decode([following.id]).isspace() else tag


def closing(run: Run[Any], task: Task, written: Sequence[int]) -> list[int]:
    """The tokens that end the block, if it is still open after `written`."""
    if not task["thinking"] or CLOSE in run.tokenizer.decode(written):
        return []
    return _closing_tokens(run)


def closing_room(run: Run[Any], task: Task) -> int:
    return len(_closing_tokens(run)) if task["thinking"] else 0


def _closing_tokens(run: Run[Any]) -> list[int]:
    return run.tokenizer.encode(f"\n{CLOSE}\n\n", verbatim=True)
