"""A graph as a LangChain chat model."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import set_config_context
from langgraph.constants import TAG_NOSTREAM
from pydantic import ConfigDict, Field, InstanceOf

from ..graphs.description import describe_method
from ..graphs.interruption import interruptible, stopping_on_interrupt
from ..graphs.reasoning_graph import ReasoningGraph
from ..graphs.recroll import create_recroll
from ..nodes.formats import CutOffError
from ..nodes.prompt.instructions import callable_tools
from ..nodes.runtime.run import steered
from ..nodes.runtime.settings import Settings, changed, non_default
from ..nodes.runtime.state import Steering
from ..nodes.shared.output import reply_in
from .escalation import OF_THE_TASK, as_first_written, from_a_model, from_a_person, request_to
from .options import as_json_schema, as_settings
from .stream_filter import CONTENT, REASONING, STREAM_MODES, StreamFilter
from .structured_output import has_validators, parsed, validate
from .tool_schemas import as_function

# LangChain's standard arguments, which every chat model must accept.
_FOR_REMOTE_MODELS = {"api_key", "timeout", "max_retries", "streaming"}
# Its reply is sent on as ours, and would otherwise be streamed twice.
_UNSTREAMED: RunnableConfig = {"tags": [TAG_NOSTREAM]}


class ChatReasoner(BaseChatModel):
    """A LangChain chat model that replies with `graph`.

    Other keyword arguments, here or in a call, are settings: `k=3`. `response_metadata` has the
    `answer`, its `confidence` and that of its `fields`. A stream holds text as soon as no vote can
    change it. A turn whose confidence is below `min_probability` goes to `escalate_to`: another
    chat model, or "interrupt" for a person.
    """

    model_config = ConfigDict(extra="allow")

    graph: InstanceOf[ReasoningGraph[Any]] = Field(exclude=True, repr=False)
    escalate_to: InstanceOf[BaseChatModel] | Literal["interrupt"] | None = Field(
        default=None, exclude=True, repr=False
    )
    profile: ModelProfile | None = Field(
        default={"tool_calling": True, "structured_output": True}, exclude=True
    )
    steering: Steering = Field(default={}, exclude=True, repr=False)
    """What `RollbackMiddleware` asks of one call, on a copy of the model."""

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        for name in _FOR_REMOTE_MODELS:  # kept, a key would show in the repr and in traces
            (self.model_extra or {}).pop(name, None)
        settings = self._settings({})  # refuses a bad one now, and not at the first call
        if self.escalate_to:
            if settings.min_probability is None:
                raise ValueError("escalate_to needs a threshold: set min_probability.")
            self.disable_streaming = True  # any reply may be replaced

    def _settings(self, of_call: dict[str, Any]) -> Settings:
        given = {**(self.model_extra or {}), **of_call}
        names = given.keys() - _FOR_REMOTE_MODELS - {"ls_structured_output_format"}
        return self.graph.settings_under(as_settings({name: given[name] for name in names}))

    @property
    def _llm_type(self) -> str:
        return "backtrail"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self._model_name, "settings": self._settings({}).model_dump()}

    @property
    def _model_name(self) -> str:
        return f"{self.graph.name} on {self.graph.backend!r}"

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params = super()._get_ls_params(stop, **{"model": self._model_name, **kwargs})
        return {**params, "ls_provider": "backtrail"}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        """Returns the key under which LangChain's response cache stores this model's replies."""
        context = self._context(stop, kwargs)
        described = describe_method(self.graph, context.model_dump())
        # A description gives an unset setting its usual value, which may mean something else.
        key = f"{json.dumps(described)} {[*non_default(context)]} {self._steering(kwargs)}"
        other = self.escalate_to or ""
        return key + (other if isinstance(other, str) else other._get_llm_string())

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Lets the model call `tools`. `tool_choice` is auto, any, none or a tool's name."""
        kwargs.pop("strict", None)  # calls always fit their schemas
        # As in LangGraph's tool node, the last tool of a name counts.
        named = {s.get("function", s).get("name"): s for s in map(as_function, tools)}
        options = {"tools": list(named.values()), "tool_choice": tool_choice, **kwargs}
        callable_tools(self._settings(options))  # refuses a bad one now
        return self.bind(**options)

    def with_structured_output(
        self,
        schema: dict[str, Any] | type | None = None,
        *,
        include_raw: bool = False,
        method: str = "json_schema",
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Makes the model reply with a value that fits `schema`, which every `method` enforces.

        A Pydantic class gives an instance, and a TypedDict or a JSON Schema gives the JSON's value.
        If the class's own validators refuse the reply, RecRoll repairs the field that they name.
        With `include_raw`, the result is a dict of `raw`, `parsed` and `parsing_error`.
        """
        json_schema = as_json_schema(schema)
        traced = {"kwargs": {"method": method}, "schema": schema or json_schema}
        model = self.bind(response_schema=json_schema, ls_structured_output_format=traced, **kwargs)
        read = partial(parsed, schema, include_raw)
        first = model | RunnableLambda(partial(read, may_repair=True), name="parse")
        if not has_validators(schema):
            return first

        def repair(_: object, **of_call: Any) -> Runnable[LanguageModelInput, Any]:
            repairer = self._repairer(schema, {**kwargs, **of_call, "response_schema": json_schema})
            # A repair that cannot run, as in a full window, leaves the first reply and its error.
            again = model.bind(**of_call)
            return repairer.with_fallbacks([again], exceptions_to_handle=(ValueError,))

        repaired = RunnableLambda(repair) | RunnableLambda(read, name="parse")
        return first.with_fallbacks([repaired], exceptions_to_handle=(OutputParserException,))

    def _repairer(self, schema: Any, of_call: dict[str, Any]) -> Runnable[LanguageModelInput, Any]:
        """Returns a model like this one whose verifier is the class `schema`."""
        settings = self._context(of_call.pop("stop", None), of_call)
        shared = Settings.model_fields.keys() - {"min_probability"} | {"max_rounds"}
        options = settings.model_dump(include=shared, exclude_defaults=True)
        if self._steering(of_call).get("fit_window"):
            options["max_tokens"] = options.pop("max_new_tokens", settings.token_limit)
        graph = create_recroll(self.graph.backend, verifier=partial(validate, schema))
        # LangChain's response cache cannot tell two classes' validators apart.
        own: dict[str, Any] = {"cache": False, "callbacks": self.callbacks}
        if self.escalate_to:
            own |= {"escalate_to": self.escalate_to, "min_probability": settings.min_probability}
        return ChatReasoner(graph=graph, **own).bind(**options)

    def batch(self, *args: Any, **kwargs: Any) -> list[AIMessage]:
        with stopping_on_interrupt():  # LangChain's threads would not hear of Ctrl-C
            return super().batch(*args, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        context = self._context(stop, kwargs)
        # Apart from any graph around it, whose stream would otherwise get the reply twice.
        with stopping_on_interrupt(), set_config_context(steered(self._steering(kwargs))) as apart:
            try:
                result = apart.run(self.graph.invoke, _input(messages), context=context)
            except CutOffError as error:
                result = error
        reply = self._draft(result, context)
        if self.escalate_to == "interrupt":
            reply = AIMessage(**as_first_written(reply).result())
        if (other := self._takes_over(reply)) == "interrupt":
            reply = from_a_person(messages, reply, context)
        elif other:
            model, prompt = self._request(other, messages, context)
            reply = from_a_model(model.invoke(prompt, _UNSTREAMED), reply, context)
        return _as_result(reply, result)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> ChatResult:
        context = self._context(stop, kwargs)
        with set_config_context(steered(self._steering(kwargs))) as apart:
            run = self.graph.ainvoke(_input(messages), context=context)
            try:
                result = await asyncio.create_task(run, context=apart)
            except CutOffError as error:
                result = error
        reply = self._draft(result, context)
        if self.escalate_to == "interrupt":
            reply = AIMessage(**await as_first_written(reply))
        if (other := self._takes_over(reply)) == "interrupt":
            reply = from_a_person(messages, reply, context)
        elif other:
            model, prompt = await asyncio.to_thread(self._request, other, messages, context)
            reply = from_a_model(await model.ainvoke(prompt, _UNSTREAMED), reply, context)
        return _as_result(reply, result)

    def _draft(self, result: Mapping[str, Any] | CutOffError, context: Settings) -> AIMessage:
        """Returns the graph's reply. One that was cut off is empty, and may be handed over."""
        if not isinstance(result, CutOffError):
            return self._reply(result, context)
        if not self.escalate_to:
            raise result
        metadata = result.reply.response_metadata | {"abstained": True, "is_cut_off": True}
        return result.reply.model_copy(update={"response_metadata": metadata})

    def _takes_over(self, reply: AIMessage) -> BaseChatModel | Literal["interrupt"] | None:
        """Nobody takes over a rollback's retry, whose limits only our own model keeps to."""
        is_doubtful = reply.response_metadata.get("abstained") and "floors" not in self.steering
        return self.escalate_to if is_doubtful else None

    def _request(
        self, other: BaseChatModel, messages: list[BaseMessage], context: Settings
    ) -> tuple[Runnable[Any, AIMessage], list[Any]]:
        if isinstance(other, ChatReasoner):
            task = context.model_dump(include=OF_THE_TASK, exclude_defaults=True)
            return other.bind(**task), messages
        embeddings: Any = self.graph._given.get("embeddings")
        return request_to(other, messages, context, embeddings)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        context = self._context(stop, kwargs)
        text, options = StreamFilter(self.graph, context), {"stream_mode": STREAM_MODES}
        with set_config_context(steered(self._steering(kwargs))) as apart:
            run: Any = apart.run(self.graph.stream, _input(messages), context=context, **options)
            run = interruptible(self.graph, run)  # out here, it also stops with the agent
            try:
                while item := apart.run(next, run, None):
                    if new := text.add(*item):
                        yield _as_chunk(new)
            finally:
                apart.run(run.close)
        yield self._last_chunk(text, context)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: object = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        context = self._context(stop, kwargs)
        text, pieces = StreamFilter(self.graph, context), asyncio.Queue[dict[str, str]]()

        async def follow() -> None:
            run = self.graph.astream(_input(messages), context=context, stream_mode=STREAM_MODES)
            async for item in run:
                if new := text.add(*item):
                    pieces.put_nowait(new)

        with set_config_context(steered(self._steering(kwargs))) as apart:
            work = asyncio.create_task(follow(), context=apart)
            work.add_done_callback(lambda _: pieces.put_nowait({}))
            try:
                while new := await pieces.get():
                    yield _as_chunk(new)
                await work
            finally:
                work.cancel()
        yield self._last_chunk(text, context)

    def _last_chunk(self, text: StreamFilter, context: Settings) -> ChatGenerationChunk:
        reply = self._reply(text.state, context)
        rest = text.rest(str(reply.text), reply.additional_kwargs.get(REASONING, ""))
        fields = reply.model_dump(exclude={"type", "content", "additional_kwargs"})
        return _as_chunk(rest, **fields, chunk_position="last")

    def _context(self, stop: list[str] | str | None, of_call: dict[str, Any]) -> Settings:
        settings = self._settings(of_call)
        stops = [stop] if isinstance(stop, str) else stop or []
        return changed(settings, {"stop": [*settings.stop, *stops]})

    def _steering(self, of_call: dict[str, Any]) -> Steering:
        """As with any chat model, `max_tokens` is an upper bound, which the window may lower."""
        is_a_bound = {**(self.model_extra or {}), **of_call}.get("max_tokens")
        return {**self.steering, "fit_window": True} if is_a_bound else self.steering

    def _reply(self, output: Mapping[str, Any], context: Settings) -> AIMessage:
        reply = reply_in(output)
        text = reply.text
        if reply.response_metadata.get("answer_format", "short") == "short":
            for stop in context.stop:  # the answer template is ours, and may hold one
                text = text.partition(stop)[0]
        metadata = {**reply.response_metadata, "model_name": self._model_name}
        metadata |= {"escalated": False} if self.escalate_to else {}
        return reply.model_copy(update={"content": text, "id": None, "response_metadata": metadata})


def _as_result(reply: AIMessage, of_the_graph: object) -> ChatResult:
    if isinstance(of_the_graph, CutOffError) and reply.response_metadata.get("is_cut_off"):
        raise of_the_graph  # nothing has replaced it
    return ChatResult(generations=[ChatGeneration(message=reply)])


def _input(messages: list[BaseMessage]) -> dict[str, Any]:
    # `add_messages` would merge messages that share an id, as one given twice does.
    return {"messages": [message.model_copy(update={"id": None}) for message in messages]}


def _as_chunk(new: dict[str, str], **fields: Any) -> ChatGenerationChunk:
    thought = {REASONING: new[REASONING]} if REASONING in new else {}
    chunk = AIMessageChunk(content=new.get(CONTENT, ""), additional_kwargs=thought, **fields)
    return ChatGenerationChunk(message=chunk)
