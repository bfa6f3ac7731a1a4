from pathlib import Path
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field, field_validator
from typing_extensions import TypedDict

from backtrail.adapters import ChatReasoner
from backtrail.graphs import GCoTSettings, create_gcot, create_recroll
from backtrail.llm_backends import ScriptedBackend
from support.scripts import VALLEY, Vectors, both_ways
from support.tools import calling_model


class Standard:
    chat_model_class = ChatReasoner
    supports_model_override = False

    @property
    def chat_model_params(self):
        backend = ScriptedBackend(VALLEY)
        return {"graph": create_gcot(backend, GCoTSettings(k=2), embeddings=Vectors())}


class TestUnit(Standard, ChatModelUnitTests):
    pass


class TestIntegration(Standard, ChatModelIntegrationTests):
    """Its tests of tools and structured output are in test_on_granite.py."""

    has_tool_calling = has_structured_output = has_tool_choice = False


@both_ways
def test_the_reply_and_its_metadata(gcot, call):
    result, asked = gcot().invoke({"question": "Who?"}), HumanMessage("Who?")
    reply = call(ChatReasoner(graph=gcot()), [asked])
    assert reply.content == "Von Trier directs\n\nSo the answer is: no"
    assert reply.response_metadata.items() >= {"confidence": result["confidence"]}.items()
    assert reply.usage_metadata["output_tokens"] == result["usage"]["generated_tokens"]
    twice = ChatReasoner(graph=gcot())
    call(twice, [asked, asked])
    assert twice.graph.backend.contexts[0] == "Q: Who?\n\nWho?\nA:"


def test_settings_and_stop_sequences(gcot):
    chat = ChatReasoner(graph=gcot())
    assert chat.invoke("Who?", k=1, reply="answer", backtracking="none").content == "yes"
    assert chat.invoke("Who?", stop=["\n"]).content == "Von Trier directs"
    chat.graph.backend.requests.clear()
    assert "Miller" not in "".join(chunk.text for chunk in chat.stream("Who?", stop=[" Miller"]))
    assert not any("Miller" in context for context in chat.graph.backend.contexts)
    with pytest.raises(ValueError, match="kk"):
        chat.invoke("Who?", kk=1)


def test_settings_given_to_the_constructor(gcot):
    chat = ChatReasoner(graph=gcot(), k=1, backtracking="none", reply="answer")
    assert chat.invoke("Who?").content == "yes"
    assert chat.invoke("Who?", k=2, backtracking="valley").content == "no"
    assert ChatReasoner(graph=gcot(), k=1, max_tokens=1).invoke("Who?").content == "Von"
    with pytest.raises(ValueError, match="kk"):
        ChatReasoner(graph=gcot(), kk=1)


def test_a_needless_api_key_is_not_kept(gcot):
    chat = ChatReasoner(graph=gcot(), api_key="sk-unused")
    assert "sk-unused" not in f"{chat!r} {chat.to_json()}"


def sky(city: Literal["Oslo", "Rome"]) -> str:
    """Tells the weather."""
    return "Rain"


class Age(BaseModel):
    age: int

    @field_validator("age")
    @classmethod
    def is_even(cls, age):
        assert age % 2 == 0
        return age


def agents_model():
    script = {"?\nA:": "<tool_call>", '"city": "': "Rome", "Rain\nA:": "Wet.", '"age": ': "36"}
    return ChatReasoner(graph=create_gcot(calling_model(script)))


@both_ways
def test_it_is_an_agents_model(call):
    messages = call(create_agent(agents_model(), [sky]), {"messages": "Sky?"})["messages"]
    assert [message.text for message in messages] == ["Sky?", "", "Rain", "Wet."]
    assert messages[1].tool_calls[0]["args"] == {"city": "Rome"}


def test_an_agents_structured_response():
    for response_format in (Age, ToolStrategy(Age)):
        agent = create_agent(agents_model(), response_format=response_format)
        assert agent.invoke({"messages": "Age?"})["structured_response"] == Age(age=36)


ONLY_SKY = {"type": "allowed_tools", "mode": "required", "tools": [{"name": "sky"}]}


@pytest.mark.parametrize("choice", ["any", True, "sky", {"function": {"name": "sky"}}, ONLY_SKY])
def test_the_forms_of_tool_choice(choice):
    [chunk] = agents_model().bind_tools([sky], tool_choice=choice).stream("Rain")
    assert chunk.tool_calls[0]["name"] == "sky"
    with pytest.raises(ValueError, match="'sea', but the tools are"):
        agents_model().bind_tools([sky], tool_choice="sea")


def test_structured_output():
    assert agents_model().with_structured_output(Age).invoke("?") == Age(age=36)
    assert agents_model().with_structured_output(Age.model_json_schema()).invoke("?") == {"age": 36}
    odd = ChatReasoner(graph=create_gcot(ScriptedBackend({'"age": ': "7"})))
    result = odd.with_structured_output(Age, include_raw=True).invoke("?")
    assert (result["raw"].text, result["parsed"]) == ('{"age": 7}', None)
    assert isinstance(result["parsing_error"], ValueError)


def test_a_recursive_class_with_a_path():
    class Folder(BaseModel):
        path: Path
        inside: list["Folder"]

    chat = ChatReasoner(graph=create_gcot(ScriptedBackend({"[": {'"oops"': 0.9, "]": 0.1}})))
    assert chat.with_structured_output(Folder).invoke("?").inside == []


class Tree(BaseModel):
    """A folder."""

    name: str
    inside: list["Tree"]


class TreeDict(TypedDict):
    """A folder."""

    name: str
    inside: list["TreeDict"]


def plant(name: str, inside: list[Tree]) -> str:
    """Makes folders."""
    return name


@pytest.mark.parametrize(
    "given",
    [
        Tree,
        TreeDict,
        plant,
        StructuredTool.from_function(plant),
        StructuredTool(name="mcp", description="", args_schema=Tree.model_json_schema()),
        {"name": "plain", "parameters": Tree.model_json_schema()},
    ],
    ids=["class", "typed dict", "function", "tool", "MCP tool", "dict"],
)
def test_a_recursive_tool_holds_its_inner_levels_to_the_schema(given):
    script = {'"name": "': {'a", ': 0.6}, ': {"name": ': '"', '"inside": [': {"]": 0.4, "7": 0.6}}
    script[': {"name": "a", "inside": ['] = "{"
    script[': {"name": "a", "inside": [{"name": "a", "inside": ['] = {"{": 0.4, "7": 0.6}
    chat = ChatReasoner(graph=create_gcot(calling_model(script), GCoTSettings(k=1)))
    [call] = chat.bind_tools([given], tool_choice="any").invoke("Go.").tool_calls
    assert Tree.model_validate(call["args"]).inside[0].inside[0] == Tree(name="a", inside=[])


def test_max_tokens_is_an_upper_bound_and_an_overflow_is_langchains_error(create):
    chat = ChatReasoner(graph=create(ScriptedBackend({"A:": "Hi."}, context_window=2000)))
    assert chat.invoke("Thanks!", max_tokens=32_000).text == "Hi."
    with pytest.raises(ContextOverflowError, match="first 8000 characters have"):
        chat.invoke("Thanks! " * 200_000)


def test_the_response_cache_tells_strategy_functions_apart(gcot):
    cache = InMemoryCache()

    def ask(wanted):
        graph = gcot(verifier=lambda question, path: path["answer"] == wanted)
        reply = ChatReasoner(graph=graph, cache=cache).invoke("Who?", reply="answer")
        return reply.text, bool(graph.backend.requests)

    assert [ask("yes"), ask("no"), ask("yes")] == [("yes", True), ("no", True), ("yes", False)]
    rules = [lambda q, path: path["answer"] == "no", lambda q, path: path["answer"] != "no"]
    chats = [ChatReasoner(graph=gcot(verifier=rule), cache=cache, reply="answer") for rule in rules]
    assert [chat.invoke("Who?").text for chat in chats] == ["no", "yes"]


def test_in_a_node_the_reply_is_streamed_once(create, saver):
    chat = ChatReasoner(graph=create())
    parent = StateGraph(MessagesState).add_edge(START, "chat")
    parent.add_node("chat", lambda state: {"messages": chat.invoke(state["messages"])})
    chunks = parent.compile().stream({"messages": "Who?"}, stream_mode="messages", subgraphs=True)
    assert "".join(message.text for _, (message, _) in chunks) == chat.invoke("Who?").content


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("create", [create_gcot, create_recroll])
async def test_a_field_that_fails_its_validator_is_repaired(create, include_raw):
    class Family(BaseModel):
        name: Literal["Berg", "Reed"]
        members: list[Age] = Field(min_length=1, max_length=1)

    script = {
        '"name": "': {"Berg": 0.6, "Reed": 0.4},
        '"age": ': {"7": 0.98, "9": 0.015, "8": 0.005},
    }
    chat = ChatReasoner(graph=create(ScriptedBackend(script)), max_tokens=32000)
    structured = chat.with_structured_output(Family, include_raw=include_raw)
    for result in (structured.invoke("?"), await structured.ainvoke("?"), *structured.stream("?")):
        family = result["parsed"] if include_raw else result
        assert family == Family(name="Berg", members=[Age(age=8)])


@pytest.mark.parametrize(("window", "age"), [(8192, Age(age=8)), (400, None)])
def test_a_repair_takes_a_calls_settings_and_gives_way_in_a_full_window(window, age):
    backend = ScriptedBackend({'"age": ': {"7": 0.99, "8": 0.01}}, context_window=window)
    chat = ChatReasoner(graph=create_gcot(backend), max_new_tokens=50)
    result = chat.with_structured_output(Age, include_raw=True).invoke("?", k=2)
    assert (result["parsed"], bool(result["parsing_error"])) == (age, not age)
