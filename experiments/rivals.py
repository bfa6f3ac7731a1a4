"""Lets a function, a Runnable or a chat model answer a task's questions beside the graphs."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..graphs import ReasoningGraph
from ..graphs.fingerprint import fingerprint_of
from ..nodes.formats.schema.faults import as_json
from ..nodes.prompt.conversation import to_turns
from ..nodes.prompt.examples import nearest_examples
from ..nodes.prompt.instructions import with_instructions
from ..nodes.runtime.settings import Settings
from .store import Method
from .tasks.task import Example

GivenRival = Runnable[Any, Any] | Callable[[str], Any]

_WRAPPERS = {
    RunnableBindingBase: "bound",
    RunnableWithFallbacks: "runnable",
    RunnableSequence: "first",
}
# Our names, with LangChain's and OpenAI's.
_TOKEN_COUNTS = {
    "prompt_tokens": {"prompt_tokens", "input_tokens"},
    "generated_tokens": {"generated_tokens", "output_tokens", "completion_tokens"},
}


class Rival:
    """A rival is a method that is not one of backtrail's graphs."""

    concurrency = 1  # it may not be safe to call from several threads, or may have a rate limit
    settings = Settings()

    def __init__(self, given: GivenRival) -> None:
        self._given, self.functions = given, [given]

    def warm_up(self) -> bool:
        return True

    def describe(self, context: object = None) -> Method:
        """Returns what a run records of it, so that a changed one is not resumed."""
        model = _first_step(self._given)
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return {
            "graph": "rival",
            "family": None,
            "model": name if isinstance(name, str) else "",
            "settings": {},
            "functions": {"rival": fingerprint_of(self._given)},
            "sees_gold": False,
        }

    async def answer(self, example: Example, context: Mapping[str, Any]) -> dict[str, Any]:
        """Asks one question under the task's settings, and returns what a row stores."""
        if not isinstance(self._given, Runnable):
            output = await asyncio.to_thread(self._given, example.question)
            return _result_of(await output if inspect.isawaitable(output) else output)
        runnable: Any = self._given
        model = _first_step(runnable)
        settings = Settings(**{k: v for k, v in context.items() if k in Settings.model_fields})
        asked = [*example._earlier_messages, {"role": "user", "content": example.question}]
        shown = await asyncio.to_thread(nearest_examples, example.question, settings, None)
        settings = settings.model_copy(update={"examples": shown})
        messages = with_instructions(to_turns(convert_to_messages(asked)), settings)
        given: object = example.question
        if isinstance(model, BaseChatModel):
            given = messages
            if settings.tools:
                runnable = _with_tools(runnable, settings.tools)
        elif isinstance(model, Pregel | ReasoningGraph):
            takes = model.get_input_jsonschema().get("properties", {})
            given = {"question": given} if "question" in takes else {"messages": messages}
        return _result_of(await runnable.ainvoke(given))


def _first_step(given: object) -> object:
    """Finds what gets the input, inside any bindings, retries, fallbacks and chains."""
    for kind, part in _WRAPPERS.items():
        if isinstance(given, kind):
            return _first_step(getattr(given, part))
    return given


def _with_tools(given: Any, tools: Sequence[Any]) -> Any:
    """Binds the tools to the model that gets the input, and keeps what is around it."""
    if isinstance(given, RunnableSequence):
        return RunnableSequence(_with_tools(given.first, tools), *given.steps[1:])
    if isinstance(given, RunnableBindingBase):
        return given.model_copy(update={"bound": _with_tools(given.bound, tools)})
    if isinstance(given, RunnableWithFallbacks):
        first, *others = (_with_tools(one, tools) for one in given.runnables)
        return given.model_copy(update={"runnable": first, "fallbacks": others})
    return given.bind_tools(tools) if isinstance(given, BaseChatModel) else given


def _result_of(output: object) -> dict[str, Any]:
    """Reads a rival's output as an answer, with any confidence and tokens that it reports."""
    if isinstance(output, BaseMessage):
        return _of_messages([output])
    if isinstance(output, Mapping) and "answer" in output:
        result: dict[str, Any] = {"answer": _text(output["answer"])}
        result["reasoning"] = str(output.get("reasoning", ""))
        if output.get("confidence") is not None:
            result["confidence"] = _checked_confidence(output["confidence"])
        if isinstance(usage := output.get("usage"), Mapping):
            result["usage"] = _usage([usage])
        return result
    if isinstance(output, Mapping) and output.get("messages"):
        result = _of_messages(convert_to_messages(output["messages"]))
        parsed = output.get("structured_response")
        return result if parsed is None else {**result, "answer": _text(parsed)}
    return {"answer": _text(output), "reasoning": _text(output)}


def _of_messages(messages: list[Any]) -> dict[str, Any]:
    """Reads the last message as the answer, and counts the tokens of them all."""
    reply = messages[-1]
    calls = [{"name": c["name"], "arguments": c["args"]} for c in getattr(reply, "tool_calls", [])]
    answer = as_json(calls) if calls else str(reply.text)
    result: dict[str, Any] = {"answer": answer, "reasoning": str(reply.text)}
    if (confidence := reply.response_metadata.get("confidence")) is not None:
        result["confidence"] = _checked_confidence(confidence)
    if usages := [m.usage_metadata for m in messages if getattr(m, "usage_metadata", None)]:
        result["usage"] = _usage(usages)
    return result


def _usage(usages: list[Mapping[str, Any]]) -> dict[str, int]:
    counts = {
        ours: [int(usage[name]) for usage in usages for name in usage.keys() & names]
        for ours, names in _TOKEN_COUNTS.items()
    }
    return {name: sum(found) for name, found in counts.items() if found}


def _checked_confidence(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"A rival's confidence must be a number from 0 to 1, not {value!r}.")
    return float(value)


def _text(answer: object) -> str:
    if isinstance(answer, Iterator | AsyncIterator):
        raise TypeError("A rival must return its whole answer, not a stream of it.")
    if isinstance(answer, BaseMessage):
        return str(answer.text)
    if isinstance(answer, BaseModel):
        return answer.model_dump_json()
    if isinstance(answer, dict | list | bool):
        return as_json(answer)
    return "" if answer is None else str(answer)
