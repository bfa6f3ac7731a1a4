"""Refuses a prompt that is plainly too long, without the work of encoding all of it."""

from langchain_core.exceptions import ContextOverflowError

from ...llm_backends import Tokenizer

# Beyond this, counting the tokens would itself take seconds.
MAX_CHARACTERS = 2_000_000
# Few texts have tokens this long on average, so a start of that many windows usually tells.
_CHARACTERS_PER_TOKEN = 6
_SPARE_TOKENS = 1000  # for what a template trims, and for where a text is cut


class PromptTooLongError(ValueError, ContextOverflowError):
    """The prompt leaves the model no room. LangChain's middleware knows it by its second base."""


def room_after(length: int, tokenizer: Tokenizer, advice: str = "") -> int:
    """Counts the tokens that can follow a prompt of `length`, and refuses one that leaves none."""
    if length >= (window := tokenizer.context_window):
        raise PromptTooLongError(
            f"The prompt is too long: it has {length} tokens, "
            f"and the model's context window holds {window}.{advice}"
        )
    return window - length


def check_size(characters: int, sure_part: str, tokenizer: Tokenizer, *, verbatim: bool) -> None:
    """Checks a prompt of `characters`, which is certain to hold the text `sure_part`."""
    window = tokenizer.context_window
    if characters > MAX_CHARACTERS:
        raise PromptTooLongError(
            f"The prompt is too long: it has {characters} characters, and the limit is "
            f"{MAX_CHARACTERS}. The model's context window holds {window} tokens."
        )
    most = window + _SPARE_TOKENS
    if len(sure_part) > 2 * (enough := _CHARACTERS_PER_TOKEN * most):
        count = len(tokenizer.encode(sure_part[:enough], verbatim=verbatim))
        if count > most:
            raise PromptTooLongError(
                f"The prompt is too long: its first {enough} characters have {count} tokens, "
                f"and the model's context window holds {window}."
            )
