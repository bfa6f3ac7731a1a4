"""Rearranges a conversation for chat templates, most of which accept only some orders of turns."""

from collections.abc import Iterator, Sequence

from ...llm_backends.templates.chat_format import Turn
from .conversation import alternating

# Stands for the user before the assistant's greeting. Some templates refuse an empty turn.
_NOTHING_SAID = "..."


def shapes(turns: list[Turn]) -> Iterator[list[Turn]]:
    """Yields a conversation as it is, and then in forms that are less and less like it."""
    tried = [turns]
    yield turns
    # Mistral's templates refuse words beside a call. Only here is anything left out.
    wordless: list[Turn] = [{**t, "content": ""} if "tool_calls" in t else t for t in turns]
    for version in (turns, wordless):
        # Qwen's refuse a later system turn, and Gemma's any.
        for with_system in (True, False):
            for arranged in (version, _with_systems_first(version)):
                if (shape := _strict(arranged, with_system=with_system)) not in tried:
                    tried.append(shape)
                    yield shape


def _with_systems_first(turns: Sequence[Turn]) -> list[Turn]:
    return alternating(sorted(turns, key=lambda turn: turn["role"] != "system"))


def _strict(turns: Sequence[Turn], *, with_system: bool) -> list[Turn]:
    """Has the user speak first, and say all that the system does but for an opening turn."""
    opening = list(turns[: with_system and turns[0]["role"] == "system"])
    rest: list[Turn] = [
        {**turn, "role": "user"} if turn["role"] == "system" else turn
        for turn in turns[len(opening) :]
    ]
    if not rest or rest[0]["role"] != "user":
        rest.insert(0, Turn(role="user", content=_NOTHING_SAID))
    if rest[-1]["role"] == "assistant":
        rest.append(Turn(role="user", content=_NOTHING_SAID))
    return opening + alternating(rest)
