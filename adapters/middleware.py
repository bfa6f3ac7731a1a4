"""A graph as the final step of a `create_agent` agent."""

import asyncio
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, set_config_context
from langgraph.constants import TAG_NOSTREAM

from ..graphs import ReasoningGraph
from ..llm_backends.common.blocking import run_blocking
from ..nodes.formats import answer_room
from ..nodes.prompt.conversation import awaits_reply, last_question, to_turns
from ..nodes.prompt.encode import PromptTooLongError
from ..nodes.prompt.instructions import named_format
from ..nodes.runtime.run import Run
from ..nodes.shared.task import with_prompt
from .evidence import overrules
from .wrappers import Graph, check_graph


class ReasoningMiddleware(AgentMiddleware[Any, Any]):
    """Agent middleware that has `graph` check the agent's final answer to a question.

    The graph sees the system prompt and the whole conversation. The agent's draft stands unless
    the graph has clear evidence for another answer. Tool calls, structured output, code and
    conversation are left alone.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        check_graph(graph)
        self._graph = graph
        self._options: dict[str, Any] = {}
        if isinstance(graph, ReasoningGraph):
            context: dict[str, Any] = {"answer_format": "short"}
            # Two paths that agree are enough for an answer, but too few to overrule a draft.
            if getattr(graph.settings, "early_stop", False) is None:
                context["early_stop"] = False
            self._options["context"] = context

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse]
    ) -> ModelResponse:
        with set_config_context(unstreamed()) as context:
            draft = context.run(handler, request)
        if not (_is_final_answer(draft) and self._wants_a_short_answer(request)):
            return draft
        return _settle(request, draft, self._graph.invoke(_conversation(request), **self._options))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        async def ask() -> ModelResponse:
            return await handler(request)

        with set_config_context(unstreamed()) as context:
            draft = await asyncio.create_task(ask(), context=context)
        if not (
            _is_final_answer(draft) and await asyncio.to_thread(self._wants_a_short_answer, request)
        ):
            return draft
        result = await self._graph.ainvoke(_conversation(request), **self._options)
        return await asyncio.to_thread(_settle, request, draft, result)

    def _wants_a_short_answer(self, request: ModelRequest[Any]) -> bool:
        """Tells whether the graph can read the messages, and would give a short answer."""
        try:
            to_turns(request.messages)
        except ValueError:  # such as an image, which the agent's own model has seen
            return False
        if not awaits_reply(request.messages):
            return False
        if not isinstance(self._graph, ReasoningGraph):
            return True
        backend, settings, given = self._graph.backend, self._graph.settings, self._graph._given
        if named := named_format(settings, {stage for stage in given if given[stage]}):
            return named == "short"
        task: Any = {"context": {}}
        run = Run(backend, backend.load_tokenizer(), settings, SimpleNamespace(**given), task)
        try:
            run = run_blocking(with_prompt(_conversation(request), run, _room_for_a_path, ""))
        except PromptTooLongError:  # the agent's own model has coped with it
            return False
        return run.task.get("answer_format") == "short"


def _room_for_a_path(run: Run[Any]) -> int:
    return run.settings.token_limit + answer_room(run)


def unstreamed() -> RunnableConfig:
    """Returns a config that keeps the model's text out of the stream, as it may be replaced."""
    config = ensure_config()
    return {**config, "tags": [*config.get("tags", []), TAG_NOSTREAM]}


def _is_final_answer(response: ModelResponse) -> bool:
    last = response.result[-1]
    return (
        isinstance(last, AIMessage)
        and not (last.tool_calls or last.invalid_tool_calls)
        and response.structured_response is None
    )


def _conversation(request: ModelRequest[Any]) -> dict[str, Any]:
    system = [request.system_message.model_copy()] if request.system_message else []
    return {"messages": [*system, *request.messages]}


def _settle(
    request: ModelRequest[Any], draft: ModelResponse, result: dict[str, Any]
) -> ModelResponse:
    """Returns the draft or the graph's reply, with the tokens that both have cost."""
    *before, own = draft.result
    assert isinstance(own, AIMessage)
    reply = result["messages"][-1]
    facts = [message.text for message in request.messages if message.type == "tool"]
    question = last_question(to_turns(request.messages))
    kept = reply if overrules(result, own.text, question, facts) else own
    usage = add_usage(reply.usage_metadata, own.usage_metadata)
    update = {"name": own.name, "usage_metadata": usage}
    return ModelResponse([*before, kept.model_copy(update=update)])
