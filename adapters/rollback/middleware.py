"""The hooks by which `create_agent` runs a rollback."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextvars import Context
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables.config import ensure_config, set_config_context
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command

from ...nodes.answers.formats.untried import Untried, can_look_up, untried
from ...nodes.runtime.run import call_blocking, run_blocking
from ..middleware import unstreamed
from .asking import Asking
from .history import History, last_before_the_turn
from .running import run_tool
from .stack import Stack, check_version, new_stack
from .stepping import Stepping

Failed = Callable[[ToolCall, ToolMessage], bool | str | Awaitable[bool | str | None] | None]

# What a tool raises to refuse its arguments. After a timeout, say, the change may have been made.
_REFUSALS = (ToolException, ValueError, LookupError, FileNotFoundError)


class RollbackState(AgentState[Any]):
    rollback: NotRequired[Annotated[Stack, OmitFromInput]]


class RollbackMiddleware(AgentMiddleware[RollbackState, Any]):
    """Agent middleware that takes a failed step out of the history, and tries another way.

    A `ChatReasoner` goes on with its likeliest untried call, and any other model with a note of
    what failed. A successful call is never run twice in a turn, and never hidden unless its tool is
    read-only. On giving up, the model sees the real error. The state's `rollback` has every step.

    Args:
        read_only: The tools, or their names, that change nothing. A tool whose metadata has
            `readOnlyHint` is one already.
        failed: Is given a call and a result without an error status. If the call has failed and
            changed nothing, it returns True, or a message that says why.
        catch: The exceptions by which a tool says that it has failed and changed nothing.
        max_rollbacks: How many steps may be rolled back in a turn.
        min_probability: The least probability of an alternative whose tool is not read-only.
    """

    state_schema = RollbackState

    def __init__(
        self,
        *,
        read_only: Iterable[str | BaseTool | Callable[..., Any]] = (),
        failed: Failed | None = None,
        catch: type[Exception] | tuple[type[Exception], ...] = _REFUSALS,
        max_rollbacks: int = 8,
        min_probability: float = 0.25,
    ) -> None:
        super().__init__()
        if isinstance(read_only, str | BaseTool) or not isinstance(read_only, Iterable):
            raise TypeError(f"read_only must be a list of tools or names, not {read_only!r}.")
        if not (failed is None or callable(failed)):
            raise TypeError(f"failed must be a function of a call and its result, not {failed!r}.")
        catch = catch if isinstance(catch, tuple) else (catch,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in catch):
            raise TypeError(f"catch must be an exception class or a tuple of them, not {catch!r}.")
        if type(max_rollbacks) is not int or max_rollbacks < 0:
            raise ValueError(f"max_rollbacks must be an integer from 0, not {max_rollbacks!r}.")
        if not (isinstance(min_probability, int | float) and 0 <= min_probability <= 1):
            raise ValueError(f"min_probability must be from 0 to 1, not {min_probability!r}.")
        self._read_only = frozenset(map(_name_of, read_only))
        self._failed, self._catch = failed, catch
        self._max_rollbacks, self._min_probability = max_rollbacks, min_probability

    def before_agent(self, state: RollbackState, runtime: object) -> dict[str, Any]:
        return {"rollback": new_stack(last_before_the_turn(state["messages"]))}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse]
    ) -> ExtendedModelResponse:
        async def ask(context: Context, request: ModelRequest[Any]) -> ModelResponse:
            return context.run(handler, request)

        return run_blocking(self._step(request, ask, call_blocking))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse]],
    ) -> ExtendedModelResponse:
        async def ask(context: Context, request: ModelRequest[Any]) -> ModelResponse:
            async def handle() -> ModelResponse:
                return await handler(request)

            return await asyncio.create_task(handle(), context=context)

        return await self._step(request, ask, _call_off_the_loop)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return run_blocking(run_tool(request, partial(call_blocking, handler), self._catch))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await run_tool(request, handler, self._catch)

    async def _step(
        self,
        request: ModelRequest[Any],
        ask: Callable[[Context, ModelRequest[Any]], Awaitable[ModelResponse]],
        call: Callable[..., Awaitable[Any]],
    ) -> ExtendedModelResponse:
        """Serves both forms of the hook, which differ in how they `ask` and `call`."""
        read_only = self._read_only | _hinted_read_only(request.tools)

        async def send(
            request: ModelRequest[Any], wanted: Untried | None, is_streamed: bool
        ) -> ModelResponse:
            with set_config_context(ensure_config() if is_streamed else unstreamed()) as context:
                context.run(untried.set, wanted)
                context.run(can_look_up.set, bool(read_only))
                return await ask(context, request)

        async def judge(made: ToolCall, result: ToolMessage) -> str | None:
            is_error = result.status == "error"
            verdict = is_error or (self._failed and await call(self._failed, made, result))
            return (verdict if isinstance(verdict, str) else str(result.text)) if verdict else None

        messages = request.state["messages"]
        # A thread may have been started without this middleware.
        stored: Any = request.state.get("rollback") or new_stack(last_before_the_turn(messages))
        check_version(stored)
        stepping = Stepping(
            stack=deepcopy(stored),
            history=History(request.messages, messages),
            model=Asking(request, send),
            judge=judge,
            read_only=read_only,
            max_rollbacks=self._max_rollbacks,
            min_probability=self._min_probability,
        )
        response = await stepping.next_step()
        # One update holds the history and the stack, so no checkpoint has half of a rollback.
        return ExtendedModelResponse(response, Command(update={"rollback": stepping.stack}))


def _name_of(tool: object) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
    if not isinstance(name, str):
        raise TypeError(f"read_only must hold tools or their names, not {tool!r}.")
    return name


def _hinted_read_only(tools: Collection[object]) -> set[str]:
    own = (tool for tool in tools if isinstance(tool, BaseTool))
    return {tool.name for tool in own if (tool.metadata or {}).get("readOnlyHint") is True}


async def _call_off_the_loop(function: Callable[..., Any], *args: object) -> Any:
    result = await asyncio.to_thread(function, *args)
    return await result if inspect.isawaitable(result) else result
