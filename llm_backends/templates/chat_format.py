"""The markers that a model uses in a conversation, learnt by rendering its chat template."""

import re
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from itertools import takewhile
from typing import Any, NotRequired, TypedDict

from ..protocol import Tokenizer
from .calls import HERMES, ToolFormat

Render = Callable[..., str]
"""Takes turns, `add_generation_prompt` and any variables, as `apply_chat_template` does."""

TAG = re.compile(r"<[^<>\n]+>|\[/?[A-Z_]+\]|◁[^◁▷]+▷")
# Placeholders that no template contains, so that they can be found in its output.
ASKED, SAID, THOUGHT = "zqasked", "zqsaid", "zqthought"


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
    """Whether every reply must begin with a thinking block."""
    reply_header: str = ""
    """The header of a text reply, which a tool call lacks. `close_thinking` ends with it."""
    ends: tuple[str, ...] = ()
    """The markers that end a turn."""
    stop: tuple[str, ...] = ()
    """Those of `ends` that are not end tokens, and so must be stop strings."""
    why_no_tools: str = ""
    """The reason, if the template's format for tool calls is not supported."""

    @property
    def calls(self) -> ToolFormat:
        """The model's format for calls, or else the one that the prompt has to describe."""
        return self.tool_calls or _DESCRIBED

    def before_calls(self) -> "ChatFormat":
        """Returns the markers for a turn in which text or a tool call may follow the thinking."""
        return replace(self, close_thinking=self.close_thinking.removesuffix(self.reply_header))

    @property
    def opening(self) -> str:
        return self.open_thinking + self.spacing[0]

    @property
    def closing(self) -> str:
        return self.spacing[1] + self.close_thinking + self.spacing[2]

    @property
    def no_thought(self) -> str:
        """An empty thinking block."""
        return self.opening + self.closing

    def is_thinking(self, text: str) -> bool:
        """Tells whether `text` ends inside a thinking block."""
        return text.rfind(self.open_thinking) > text.rfind(self.close_thinking)

    def after_thinking(self, text: str) -> str:
        """Returns what follows the last thinking block, or all of a text that has none."""
        return text.rpartition(self.close_thinking)[2]

    def without_thinking_tags(self, text: str) -> str:
        return text.replace(self.open_thinking, "").replace(self.close_thinking, "")


USUAL_FORMAT = ChatFormat()
_DESCRIBED = replace(HERMES, template_lists_tools=False, template_writes_calls=False)

_UNSPACED = ("", "", "")
# Keyed by a token that identifies each. The two with channels are gpt-oss and Gemma 4.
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


def learn_chat_format(render: Render, named: ChatFormat) -> ChatFormat:
    """Finds the markers in rendered replies. Keeps `named` if the template omits thinking."""
    reply, prompt = {"role": "assistant", "content": SAID}, after_the_question(render)
    earlier = after_the_question(render, reply, {"role": "user", "content": "?"})
    after = after_the_question(render, reply).partition(SAID)[2] or earlier.partition(SAID)[2]
    ends = tuple(found[0] for found in [TAG.match(after.lstrip())] if found)
    start = shared_start(prompt, earlier)
    lead = earlier.partition(SAID)[0].removeprefix(prompt) if start == prompt else ""
    thoughts = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], THOUGHT)
    thinking = after_the_question(render, reply | thoughts)
    before, _, rest = thinking.partition(THOUGHT)
    if not (
        SAID in rest
        and TAG.search(before)
        and TAG.search(closing := between(thinking, THOUGHT, SAID))
    ):
        is_header = TAG.fullmatch(lead) and not named.template_knows_thinking
        return replace(named, ends=ends, reply_header=lead if is_header else "")
    opening = before.removeprefix(shared_start(start, before)).lstrip("\n")
    if not opening.strip():  # the template opens a block in every reply
        opening = before[before.rindex(TAG.findall(before)[-1]) :]
    # A reply that has a channel of its own cannot follow the prompt at once.
    has_header = bool(lead.strip()) and closing.endswith(lead) and lead.strip() != closing.strip()
    marker, close = opening.rstrip(), closing.strip()
    before_close, _, after_close = closing.partition(close)
    return ChatFormat(
        marker,
        close,
        spacing=(opening.removeprefix(marker), before_close, after_close),
        template_knows_thinking=True,
        always_thinks=has_header,
        reply_header=lead if has_header else "",
        ends=ends,
    )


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


def attempt(render: Render, turns: list[dict[str, Any]], **variables: object) -> str:
    """Returns the rendered turns; blank if the template fails."""
    try:
        return render(turns, **variables)
    except Exception:  # a template may fail in any way on what it does not expect
        return ""


def after_the_question(render: Render, *turns: dict[str, Any], **variables: object) -> str:
    """Returns what follows a user's words: the `turns`, or else the prompt for a reply.

    It is blank if the template fails.
    """
    question = {"role": "user", "content": ASKED}
    text = attempt(render, [question, *turns], add_generation_prompt=not turns, **variables)
    return text.partition(ASKED)[2]


def shared_start(first: str, second: str) -> str:
    """Returns the common prefix of two texts, without an unfinished tag at its end."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return re.sub(r"<[^<>]*\Z", "", "".join(character for character, _ in same))


def between(text: str, before: str, after: str) -> str:
    """Returns the text between two others. Raises ValueError if either is missing."""
    start = text.index(before) + len(before)
    return text[start : text.index(after, start)]
