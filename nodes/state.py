"""The state that every method has. Apart from `messages`, it holds builtins only."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.channels import EphemeralValue
from langgraph.graph import add_messages
from typing_extensions import TypedDict

FORMAT_VERSION = 1

Update = dict[str, Any]


class Input(TypedDict, total=False):
    """Give one of these."""

    # Ephemeral, so that a thread's next run does not find this one's input.
    question: Annotated[str, EphemeralValue]
    messages: Annotated[list[AnyMessage], add_messages]
    prompt: Annotated[str, EphemeralValue]
    prompt_ids: Annotated[list[int], EphemeralValue]


class Task(TypedDict):
    """The input, made ready for the model."""

    question: str
    from_messages: bool
    thinking: bool
    """Whether the prompt ends inside an open thinking block."""
    stop: list[str]
    token_ids: list[int]


class Usage(TypedDict):
    prompt_tokens: int
    generated_tokens: int


class Output(TypedDict):
    answer: str
    confidence: float
    reasoning: str
    usage: Usage
    messages: NotRequired[Annotated[list[AnyMessage], add_messages]]


class State(Input):
    task: Task
    format_version: int


def check_format(state: Mapping[str, Any]) -> None:
    version = state.get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This checkpoint has format {version}, and this backtrail reads up to "
            f"{FORMAT_VERSION}. Upgrade backtrail to go on with it."
        )
