"""Runs a tool call, and marks the results that are the tool's own answer to the model's call.

Anything that answers in a tool's place, such as a person who rejects the call or a limit, leaves no
mark. Only a marked result can be rolled back, so the order of the middleware does not matter.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from json import JSONDecodeError
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph import errors
from langgraph.types import Command

_MARK, _RETURNS, _CRASHED = "tool_ran", "return_direct", "tool_crashed"
# Python raises these by itself, at any point of a tool's work.
_SLIPS = (KeyError, IndexError)
_TIMEOUT = re.compile(r"time[ds]?[ _-]?out", re.IGNORECASE)
# These are ValueErrors, but mostly come from reading a service's reply, after the change is made.
_UNREADABLE = (JSONDecodeError, UnicodeError)


class _Witness(BaseCallbackHandler):
    """Notes what the tool itself was given and did, whatever other middleware makes of that."""

    run_inline = True

    def __init__(self) -> None:
        self.started: tuple[str, dict[str, Any]] | None = None
        self.raised: list[BaseException] = []
        self.succeeded: list[str] = []

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        self.started = self.started or (serialized["name"], kwargs.get("inputs") or {})

    def on_tool_error(self, error: BaseException, **kwargs: Any) -> None:
        self.raised.append(error)

    def on_tool_end(self, output: Any, **kwargs: Any) -> None:
        if isinstance(output, ToolMessage) and output.status == "success":
            self.succeeded.append(output.tool_call_id)

    def confirms(self, call: ToolCall, result: ToolMessage) -> bool:
        """Tells whether this very call was run, and no success was turned into an error."""
        name, inputs = self.started or (None, {})
        given = call["args"].keys() & inputs.keys()  # injected arguments are not reported
        was_run = name == call["name"] and all(inputs[key] == call["args"][key] for key in given)
        return was_run and not (result.status == "error" and call["id"] in self.succeeded)


_witness: ContextVar[_Witness | None] = ContextVar("witness", default=None)
register_configure_hook(_witness, inheritable=False)


async def run_tool(
    request: ToolCallRequest,
    handler: Callable[[ToolCallRequest], Awaitable[Any]],
    catch: tuple[type[Exception], ...],
) -> Any:
    """Returns the call's result. An exception in `catch` that the tool raises becomes an error."""
    call, witness = request.tool_call, _Witness()
    token = _witness.set(witness)
    try:
        result = await handler(request)
    except catch as error:
        is_unreadable = isinstance(error, _UNREADABLE) and not set(_UNREADABLE) & set(catch)
        if error not in witness.raised or is_unreadable or _is_about_an_interrupt(error):
            raise
        text = f"Error: {str(error) or type(error).__name__}"
        result = ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
    finally:
        _witness.reset(token)
    if not isinstance(result, ToolMessage):  # a `Command` changes the state, and so must stay
        return (
            list(map(_without_a_stack, result))
            if type(result) is list
            else _without_a_stack(result)
        )
    is_unknown = request.tool is None and not witness.started and result.status == "error"
    if not (is_unknown or (_is_the_models(request) and witness.confirms(call, result))):
        return result
    marks: dict[str, object] = {
        _MARK: _RETURNS if request.tool and request.tool.return_direct else True
    }
    if any(isinstance(e, _SLIPS) or not isinstance(e, catch) for e in witness.raised):
        marks[_CRASHED] = True
    return _marked(result, marks)


def without_its_return(result: ToolMessage) -> ToolMessage:
    return _marked(result, {_MARK: True})


def _marked(result: ToolMessage, marks: Mapping[str, object]) -> ToolMessage:
    return result.model_copy(update={"response_metadata": {**result.response_metadata, **marks}})


def may_have_acted(result: ToolMessage) -> bool:
    """Tells whether an error is a crash or a timeout, which can come after the work is done."""
    return bool(result.response_metadata.get(_CRASHED) or _TIMEOUT.search(result.text))


def is_the_tools_own(result: ToolMessage) -> bool:
    return bool(result.response_metadata.get(_MARK))


def ends_the_turn(result: ToolMessage) -> bool:
    return result.response_metadata.get(_MARK) == _RETURNS


def _without_a_stack(result: Any) -> Any:
    """Keeps a subagent, whose state deepagents copies back, from replacing its parent's stack."""
    if not (isinstance(result, Command) and isinstance(result.update, dict)):
        return result
    return replace(result, update={k: v for k, v in result.update.items() if k != "rollback"})


def _is_about_an_interrupt(error: Exception) -> bool:
    is_invalid_resume = getattr(errors, "is_invalid_resume", lambda error: False)
    return isinstance(error, errors.GraphBubbleUp) or is_invalid_resume(error)


def _is_the_models(request: ToolCallRequest) -> bool:
    """Tells whether the call is as the history has it. A reviewer may have edited it."""
    turns = (one for one in reversed(request.state["messages"]) if isinstance(one, AIMessage))
    own = [(call["name"], call["args"]) for turn in islice(turns, 1) for call in turn.tool_calls]
    return (request.tool_call["name"], request.tool_call["args"]) in own
