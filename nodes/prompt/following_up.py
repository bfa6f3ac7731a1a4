"""Extends a prompt by the model's reply and the user's answer to it."""

from collections.abc import Sequence
from typing import Any

from ..decoding import thinking
from ..decoding.forks import shared_length
from ..runtime.run import Run
from .reading import encode_turns


def followed_up(run: Run[Any], reply: Sequence[int], message: str) -> list[int]:
    """Returns the prompt of the next turn. It keeps the earlier tokens, which are cached."""

    def backwards(stand_in: str) -> list[int]:
        said = [("user", "?"), ("assistant", stand_in), ("user", message)]
        turns = [{"role": role, "content": content} for role, content in said]
        arguments = {**run.settings.template_args, "enable_thinking": False}
        return encode_turns(turns, run.tokenizer, arguments)[0][::-1]

    # What the template puts after a reply is what two different replies end with.
    one, other = backwards("1"), backwards("2")
    turn = one[: shared_length(one, other)][::-1]
    return [*run.task["token_ids"], *reply, *turn, *thinking.skipping(run, turn)]
