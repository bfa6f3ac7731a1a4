"""The hooks by which `create_agent` runs a rollback."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables.config import ensure_config, set_config_context
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command

from ...llm_backends.common.blocking import run_blocking
from ...nodes.runtime.run import call_blocking
from ..middleware import unstreamed
from .arguments import Arguments
from .history import last_before_the_turn, steps_in
from .model_calls import ModelCaller
from .next_step import StepChooser
from .stack import Stack, new_stack, upgraded
from .targets import Targets
from .tool_calls import ends_the_turn, run_tool, without_its_return

Caller = Callable[..., Awaitable[Any]]
Failed = Callable[[ToolCall, ToolMessage], bool | str | Awaitable[bool | str | None] | None]

# What a tool usually raises to refuse its arguments.
_REFUSALS = (ToolException, ValueError, LookupError, FileNotFoundError)


class RollbackState(AgentState[Any]):
    rollback: NotRequired[Annotated[Stack, OmitFromInput]]


class RollbackMiddleware(AgentMiddleware[RollbackState, Any]):
    """Agent middleware that rolls a failed guess back to a lookup, and never repeats a change.

    The model sees each error first. If a `ChatReasoner` would then give up on a value that it had
    guessed, it makes a lookup in that step's place, and may go on to change only what the user
    named. Every call that ran stays in the history. The state's `rollback` has every step.

    Args:
        read_only: The tools, or their names, that change nothing. A tool with MCP's read-only hint
            is one already.
        failed: Is given a call and a result without an error status. If the call has failed, it
            returns True, or a message that says why.
        catch: The exceptions that the model is shown as a tool's error. Any other is raised.
        max_rollbacks: How many steps may be rolled back in a turn.
        min_probability: The least probability of a change that is not the model's first choice.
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

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: RollbackState, runtime: object) -> dict[str, Any] | None:
        return run_blocking(self._go_on_after_an_error(state, call_blocking))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: RollbackState, runtime: object) -> dict[str, Any] | None:
        return await self._go_on_after_an_error(state, _call_off_the_loop)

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
        call: Caller,
    ) -> ExtendedModelResponse:
        """Serves both forms of the hook, which differ in how they `ask` and `call`."""

        async def send(request: ModelRequest[Any], is_streamed: bool) -> ModelResponse:
            with set_config_context(ensure_config() if is_streamed else unstreamed()) as context:
                return await ask(context, request)

        messages, arguments = request.state["messages"], Arguments(request.tools)
        # A thread may have been started without this middleware.
        stored = request.state.get("rollback") or new_stack(last_before_the_turn(messages))
        stack, taken_out = upgraded(stored)
        system = request.system_message.text if request.system_message else ""
        tools = arguments.tools
        chooser = StepChooser(
            stack=stack,
            shown=[*request.messages, *taken_out],
            model=ModelCaller(request, send),
            arguments=arguments,
            targets=Targets(messages, system, arguments, stack),
            judge=partial(self._error_of, call),
            read_only=[n for n in tools if n in self._read_only or _is_hinted_read_only(tools[n])],
            max_rollbacks=self._max_rollbacks,
            min_probability=self._min_probability,
        )
        await chooser.record_results(messages)
        response = chooser.model.with_all_usage(await chooser.next_step())
        response = replace(response, result=[*taken_out, *response.result])
        # One update holds the step and the stack, so no checkpoint has half of a rollback.
        return ExtendedModelResponse(response, Command(update={"rollback": stack}))

    async def _error_of(self, call: Caller, made: ToolCall, result: ToolMessage) -> str | None:
        is_error = result.status == "error"
        verdict = is_error or (self._failed and await call(self._failed, made, result))
        return (verdict if isinstance(verdict, str) else str(result.text)) if verdict else None

    async def _go_on_after_an_error(
        self, state: RollbackState, call: Caller
    ) -> dict[str, Any] | None:
        """Returns to the model if a `return_direct` tool's error would be the agent's answer."""
        messages, errors = state["messages"], list[ToolMessage]()
        steps = list(steps_in(messages)) if messages and messages[-1].type == "tool" else []
        for made, result in steps[-1][1] if steps else ():
            if result and ends_the_turn(result) and await self._error_of(call, made, result):
                errors.append(without_its_return(result))  # so that it sends the agent back once
        return {"messages": errors, "jump_to": "model"} if errors else None


def _name_of(tool: object) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
    if not isinstance(name, str):
        raise TypeError(f"read_only must hold tools or their names, not {tool!r}.")
    return name


def _is_hinted_read_only(tool: BaseTool) -> bool:
    match tool.metadata:
        case {"readOnlyHint": True} | {"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}:
            return True
    return False


async def _call_off_the_loop(function: Callable[..., Any], *args: object) -> Any:
    result = await asyncio.to_thread(function, *args)
    return await result if inspect.isawaitable(result) else result
