"""A reply is told from a call, also where the two begin alike or the format is only described."""

import json
from dataclasses import replace

import pytest

from backtrail.adapters import ChatReasoner
from backtrail.graphs import create_baseline, create_gcot, create_recroll
from backtrail.nodes.prompt.conversation import warn_once
from support.scripts import Recording, Vectors, says
from support.templates import ours
from support.tools import CLOSING, OPENING, SKY, calling_model

TOOLS = {"tools": [SKY]}
OSLO = [{"city": "Oslo"}]


def speaking(template, script):
    """A scripted model with a real template's markers."""
    backend = calling_model(script)
    backend.load_tokenizer().chat_format = replace(ours(template).chat_format, stop=())
    return backend


def reply_of(graph, **context):
    reply = graph.invoke({"messages": "Sky?"}, context={**TOOLS, **context})["messages"][-1]
    return reply.text, [call["args"] for call in reply.tool_calls]


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        (["Ada", '", "age": 3}'], ('{"name": "Ada", "age": 3}', [])),
        (["sky", '", "parameters": ', '{"city": "', "Oslo", '"}}'], ("", OSLO)),
    ],
)
def test_json_that_begins_like_a_call_may_be_a_reply(create, rest, expected):
    backend = speaking("llama3_2", says("A:", '{"', "name", '": "', *rest))
    assert reply_of(create(backend)) == expected


THOUGHT = says("analysis<|message|>", "Hm.", "<|end|><|start|>assistant")


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (["<|channel|>", "final", "<|message|>", "Sunny", "."], ("Sunny.", [])),
        (["<|channel|>", "commentary"], ("", OSLO)),
    ],
)
def test_a_thought_leads_to_the_channel_of_words_or_to_a_call(after, expected):
    script = {**THOUGHT, **says("<|start|>assistant", *after), '"city":"': {"Oslo": 1.0}}
    graph = create_baseline(speaking("gptoss", script), "greedy")
    assert reply_of(graph) == expected
    chunks = list(ChatReasoner(graph=graph).bind_tools([SKY]).stream("Sky?"))
    whole = sum(chunks[1:], chunks[0])
    assert (whole.text, whole.additional_kwargs["reasoning_content"]) == (expected[0], "Hm.")


def test_an_object_follows_the_header_of_words():
    words = says("<|start|>assistant", "<|channel|>", "final", "<|message|>", "7")
    graph = create_baseline(speaking("gptoss", {**THOUGHT, **words}), "greedy")
    assert reply_of(graph, response_schema={"type": "integer"}) == ("7", [])


@pytest.mark.parametrize(
    ("kind", "value"), [("string", "7"), ("integer", 7), (["integer", "string"], 7)]
)
def test_the_schema_says_what_an_unquoted_value_is(kind, value):
    function = {"name": "f", "parameters": {"properties": {"a": {"type": kind}}, "required": ["a"]}}
    script = says("<parameter=a>\n", "7", "\n</parameter>\n")
    graph = create_baseline(speaking("qwen3_coder", script), "greedy")
    options = {"tools": [function], "tool_choice": "f", "parallel_tool_calls": False}
    assert reply_of(graph, **options) == ("", [{"a": value}])


def test_a_model_without_a_format_reads_the_tools_in_its_prompt(caplog):
    script = {
        **says("Sky?\nA:", "<tool_call>", OPENING, "Oslo", CLOSING),
        **says("</tool_response>\nA:", "Grey", "."),
    }
    backend = Recording(script)
    warn_once.cache_clear()
    graph = create_baseline(backend, "greedy")
    first = graph.invoke({"messages": "Sky?"}, context=TOOLS)
    result = {"role": "tool", "content": "grey", "tool_call_id": first["tool_calls"][0]["id"]}
    second = graph.invoke({"messages": [*first["messages"], result]}, context=TOOLS)
    prompt = backend.load_tokenizer().decode(backend.requests[-1].context)
    assert second["answer"] == "Grey."
    assert json.dumps(SKY["function"]["parameters"], ensure_ascii=False) in prompt
    assert f"<tool_call>{OPENING}Oslo{CLOSING}" in prompt
    assert caplog.text.count("described in the prompt") == 1


def streamed(chat):
    return [chunk.text for chunk in chat.stream("Sky?") if chunk.text]


async def test_the_chat_model_streams_words_and_holds_back_the_call_after_them():
    script = says("A:", "I", " look", ".", "\n<", "tool_call>", OPENING, "Oslo", CLOSING)
    chat = ChatReasoner(graph=create_gcot(calling_model(script), embeddings=Vectors()))
    bound = chat.bind_tools([SKY])
    chunks = [chunk async for chunk in bound.astream("Sky?")]
    whole = sum(chunks[1:], chunks[0])
    assert streamed(bound) == [c.text for c in chunks if c.text] == ["I", " look", "."]
    assert [call["args"] for call in whole.tool_calls] == OSLO
    assert whole.usage_metadata == bound.invoke("Sky?").usage_metadata


def test_one_greedy_path_streams_if_it_is_sent_as_it_is():
    script = {**says("A:", "It", " is", " 7", "."), **says("is:", " 7")}
    chat = ChatReasoner(graph=create_baseline(Recording(script), "greedy"), answer_format="short")
    assert (streamed(chat.bind(reply="own")), streamed(chat)) == (["It", " is", " 7", "."], ["7"])


def test_a_tag_of_the_models_own_leads_to_a_described_call():
    backend = Recording({**says("Sky?\nA:", "<|tool_call|>", "[sky]"), '"city": "': {"Oslo": 1.0}})
    assert reply_of(create_baseline(backend, "greedy"), parallel_tool_calls=False) == ("", OSLO)
