"""Makes further prompts that begin with the task's own tokens."""

from collections.abc import Callable, Sequence
from typing import Any

from ..decoding import thinking
from ..decoding.forks import shared_length
from ..decoding.transcript import spelt
from ..runtime.run import Run
from .encode import encode_turns


def followed_up(run: Run[Any], reply: Sequence[int], message: str) -> list[int]:
    """Returns the prompt of the next turn. It keeps the earlier tokens, which are cached."""
    turn = _after(run, lambda reply: [("user", "?"), ("assistant", reply), ("user", message)])
    return [*run.task["token_ids"], *reply, *turn]


def with_a_note(run: Run[Any], note: str) -> list[int]:
    """Returns the prompt with a note at the end of the user's turn, or else in a new one."""
    ids, ending = run.task["token_ids"], _after(run, lambda text: [("user", text)])
    if not ending or ids[-len(ending) :] != ending:
        return followed_up(run, [], note)
    return [*ids[: -len(ending)], *spelt(run.tokenizer, f"\n\n({note})"), *ending]


def asked_instead(run: Run[Any], question: str) -> list[int]:
    """Returns the prompt with `question` in place of its schema; nothing if it ends with none."""
    if not (kept := run.task.get("before_schema")):
        return []
    ending = _after(run, lambda text: [("user", text)])
    return [*run.task["token_ids"][:kept], *spelt(run.tokenizer, question), *ending]


def _after(run: Run[Any], saying: Callable[[str], list[tuple[str, str]]]) -> list[int]:
    """Returns what the template puts after a text, up to the reply and past any thinking."""

    def backwards(stand_in: str) -> list[int]:
        said = saying(stand_in)
        turns = [{"role": role, "content": content} for role, content in said]
        arguments = {**run.settings.template_args, "enable_thinking": False}
        return encode_turns(turns, run.tokenizer, arguments)[0][::-1]

    # It is what the prompts of two different texts end with.
    one, other = backwards("1"), backwards("2")
    turn = one[: shared_length(one, other)][::-1]
    return [*turn, *thinking.skipping(run, turn)]
