"""The line that opens each node's update, for a person who follows a run in Studio or a stream."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typing_extensions import TypedDict

from .state import Update

Describe = Callable[[Any, Update], str]
"""Words a headline, given the state that a node read and the update that it returns."""


def _latest(old: str, new: str) -> str:
    return new


class Headlined(TypedDict, total=False):
    # With a reducer, since branches write it in the same step.
    headline: Annotated[str, _latest]


def headlined(headline: str, update: Update) -> Update:
    """Returns the update with this headline as its first key."""
    return {"headline": headline} | {k: v for k, v in update.items() if k != "headline"}


def quoted(text: str, limit: int = 40) -> str:
    """Quotes a model's text on one short line, with its control characters escaped."""
    text = text.strip() or text
    return repr(text if len(text) <= limit else f"{text[:limit]}…")


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number} {noun}{plural * (number != 1)}"


def of_task(task: Mapping[str, Any]) -> str:
    tokens = counted(len(task["token_ids"]), "token")
    return f"The prompt has {tokens}, and the answer's format is {task['answer_format']}"


def of_output(output: Update) -> str:
    if not output["answer"]:
        return "No answer"
    abstained = ", too unsure to rely on" * output["abstained"]
    return f"Answer {quoted(output['answer'])}, confidence {output['confidence']:.0%}{abstained}"
