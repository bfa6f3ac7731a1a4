"""Lets a function, a Runnable or a chat model answer a task's questions beside the graphs."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableBinding, RunnableLambda, RunnableSequence
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..graphs.functions import describe_function, describe_options
from ..nodes.answers.schemas.faults import as_json
from ..nodes.prompt.conversation import to_turns
from ..nodes.prompt.instructions import with_instructions
from ..nodes.runtime.checks import checked_score
from ..nodes.runtime.settings import Settings
from .store import Method
from .tasks.task import Example

GivenRival = Runnable[Any, Any] | Callable[[str], Any]


class Rival:
    """A rival is a method that is not one of backtrail's graphs."""

    def __init__(self, given: GivenRival) -> None:
        self._given = given

    def describe(self) -> Method:
        """Returns what a run records of it, so that a changed one is not resumed."""
        model = _unbound(self._given)
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return {
            "graph": "rival",
            "family": None,
            "model": name if isinstance(name, str) else "",
            "settings": {},
            "functions": {"rival": _described(self._given)},
            "sees_gold": False,
        }

    async def answer(self, example: Example, context: Mapping[str, Any]) -> dict[str, Any]:
        """Asks one question under the task's settings, and returns what a row stores."""
        if not isinstance(self._given, Runnable):
            output = await asyncio.to_thread(self._given, example.question)
            return _result_of(await output if inspect.isawaitable(output) else output)
        runnable: Any = self._given
        model = _unbound(runnable)
        settings = Settings(**{k: v for k, v in context.items() if k in Settings.model_fields})
        asked = [*example._earlier_messages, {"role": "user", "content": example.question}]
        messages, given = (
            with_instructions(to_turns(convert_to_messages(asked)), settings),
            example.question,
        )
        if isinstance(model, BaseChatModel):
            given = messages
            if settings.tools:
                runnable = runnable.bind_tools(settings.tools)
        elif isinstance(model, Pregel):
            takes = model.get_input_jsonschema().get("properties", {})
            given = {"question": given} if "question" in takes else {"messages": messages}
        return _result_of(await runnable.ainvoke(given))


def _unbound(given: object) -> object:
    return _unbound(given.bound) if isinstance(given, RunnableBinding) else given


def _described(given: Any) -> str:
    if isinstance(given, RunnableSequence):
        return " | ".join(map(_described, given.steps))
    if isinstance(given, RunnableLambda):
        return describe_function(getattr(given, "func", None) or given.afunc)
    if isinstance(given, RunnableBinding):
        return f"{_described(given.bound)} {describe_options(given.kwargs)}"
    if isinstance(given, BaseChatModel):
        return f"{describe_function(given)} {describe_options(given._identifying_params)}"
    if hasattr(given, "pretty_repr"):  # a prompt template
        return f"{describe_function(given)} {describe_options({'text': given.pretty_repr()})}"
    return describe_function(given)


def _result_of(output: object) -> dict[str, Any]:
    """Reads a rival's output as an answer, with any confidence and tokens that it reports."""
    if isinstance(output, BaseMessage):
        return _of_messages([output])
    if isinstance(output, Mapping) and "answer" in output:
        result: dict[str, Any] = {"answer": _text(output["answer"])}
        result["reasoning"] = str(output.get("reasoning", ""))
        if output.get("confidence") is not None:
            result["confidence"] = checked_score(output["confidence"], "A rival's confidence")
        if isinstance(usage := output.get("usage"), Mapping):
            names = ("prompt_tokens", "generated_tokens")
            result["usage"] = {name: int(usage[name]) for name in names if name in usage}
        return result
    if isinstance(output, Mapping) and output.get("messages"):
        result = _of_messages(output["messages"])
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
        result["confidence"] = confidence
    if usages := [m.usage_metadata for m in messages if getattr(m, "usage_metadata", None)]:
        result["usage"] = {
            "prompt_tokens": sum(usage["input_tokens"] for usage in usages),
            "generated_tokens": sum(usage["output_tokens"] for usage in usages),
        }
    return result


def _text(answer: object) -> str:
    if isinstance(answer, BaseMessage):
        return str(answer.text)
    if isinstance(answer, BaseModel):
        return answer.model_dump_json()
    if isinstance(answer, dict | list | bool):
        return as_json(answer)
    return "" if answer is None else str(answer)
