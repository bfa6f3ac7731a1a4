"""The markers that a model uses in a conversation. Its tokenizer owns them."""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NotRequired, TypedDict

from .protocol import Tokenizer
from .tool_formats import ToolFormat


class Turn(TypedDict):
    """One message of a conversation, in the layout that chat templates read."""

    role: str
    """system, user, assistant or tool."""
    content: str
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


@dataclass(frozen=True)
class ChatFormat:
    """How a model marks the parts of its reply."""

    open_thinking: str = "<think>"
    close_thinking: str = "</think>"
    tool_calls: ToolFormat | None = None
    _: KW_ONLY
    spacing: tuple[str, str, str] = ("\n", "\n", "\n\n")
    """What the model writes after the opening marker, and before and after the closing one."""
    template_knows_thinking: bool = False
    """Whether the chat template has the markers. Some vocabularies have them and never use them."""
    always_thinks: bool = False
    """Whether no reply is well formed without a thinking block before it."""

    @property
    def opening(self) -> str:
        return self.open_thinking + self.spacing[0]

    @property
    def closing(self) -> str:
        return self.spacing[1] + self.close_thinking + self.spacing[2]

    def is_thinking(self, text: str) -> bool:
        """Tells whether `text` ends inside a thinking block."""
        return text.rfind(self.open_thinking) > text.rfind(self.close_thinking)

    def after_thinking(self, text: str) -> str:
        """Returns what follows the last thinking block, or all of a text that has none."""
        return text.rpartition(self.close_thinking)[2]

    def without_thinking_tags(self, text: str) -> str:
        return text.replace(self.open_thinking, "").replace(self.close_thinking, "")


USUAL_FORMAT = ChatFormat()

_UNSPACED = ("", "", "")
# By a token that gives each away. gpt-oss and then Gemma 4 send their thinking to a channel.
_BY_SIGN = {
    "<think>": USUAL_FORMAT,
    "</think>": USUAL_FORMAT,
    "<|channel|>": ChatFormat(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        spacing=_UNSPACED,
        always_thinks=True,
    ),
    "<|channel>": ChatFormat("<|channel>thought", "<channel|>", spacing=("\n", "", "")),
}
# Any other pair of tags, such as [/THINK], </seed:think> and </thought>.
_CLOSING_TAG = re.compile(r"[<\[◁]/(?:\w+:)?(?:think|thinking|thought)[>\]▷]", re.IGNORECASE)


def find_chat_format(template: str, added_tokens: Iterable[str]) -> ChatFormat:
    """Finds a model's thinking markers in its template's source, or else in its added tokens."""
    if found := _named_in(template):
        return replace(found, template_knows_thinking=True)
    # Without its template, a model is not in a conversation, and so has no channel to fill.
    return replace(_named_in(" ".join(added_tokens)) or USUAL_FORMAT, always_thinks=False)


def _named_in(text: str) -> ChatFormat | None:
    if known := next((found for sign, found in _BY_SIGN.items() if sign in text), None):
        return known
    tag = _CLOSING_TAG.search(text)
    return ChatFormat(tag[0].replace("/", ""), tag[0], spacing=_UNSPACED) if tag else None


def chat_format_of(tokenizer: Tokenizer) -> ChatFormat:
    """Returns the tokenizer's `chat_format`, which a tokenizer of the user's may lack."""
    return getattr(tokenizer, "chat_format", USUAL_FORMAT)
