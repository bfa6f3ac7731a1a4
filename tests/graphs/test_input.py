import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from backtrail.llm_backends import ScriptedBackend, TransformersBackend
from support.models import TEMPLATE, count_passes, tiny_tokenizer
from support.scripts import decoded


def test_the_four_inputs_agree(create):
    graph = create()
    prompt = "Q: Why {x}?\nA:"
    inputs = [
        {"question": "Why {x}?", "messages": [], "prompt": ""},
        {"messages": [("user", "Why {x}?")]},
        {"prompt": prompt},
        {"prompt_ids": graph.backend.load_tokenizer().encode(prompt)},
    ]
    results = graph.batch(inputs)
    assert [len(result.pop("messages")) for result in results] == [0, 2, 0, 0]
    assert all(decoded(result) == decoded(results[0]) for result in results)
    assert all(context.startswith(prompt) for context in graph.backend.contexts)


@pytest.mark.parametrize(
    ("reply", "content"), [("full", "Von Trier directs\n\nSo the answer is: no"), ("answer", "no")]
)
def test_the_reply(gcot, reply, content):
    result = gcot().invoke({"messages": [("user", "Who?")]}, context={"reply": reply})
    assert [(m.type, m.content) for m in result["messages"]] == [("human", "Who?"), ("ai", content)]


def test_a_history_with_tool_calls_and_blocks_is_rendered(create):
    graph = create()
    messages = [
        SystemMessage("Be brief."),
        HumanMessage([{"type": "text", "text": "Weather"}, {"type": "text", "text": "in Köln?"}]),
        AIMessage("Looking.", tool_calls=[{"name": "sky", "args": {"in": "Köln"}, "id": "1"}]),
        ToolMessage("Rain", tool_call_id="1", name="sky"),
        ChatMessage("So?", role="user"),
    ]
    graph.invoke({"messages": messages})
    assert graph.backend.contexts[0] == (
        "Be brief.\nQ: Weather\nin Köln?\n"
        'A: Looking.\nI call the tool sky with {"in": "Köln"}\n'
        "Q: Result of sky: Rain\n\nSo?\nA:"
    )


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "no input"),
        ({"query": "Why?"}, "give question, messages, prompt or prompt_ids"),
        ({"question": ""}, "question is empty"),
        ({"question": " \n"}, "question is empty"),
        ({"messages": [("user", " ")]}, "question is empty"),
        ({"prompt_ids": []}, "prompt_ids is empty"),
        ({"question": 7}, "must be text, not int"),
        ({"prompt_ids": "abc"}, "list of integers"),
        ({"prompt_ids": [1, -2]}, "holds -2"),
        ({"question": "a", "prompt": "b"}, "not question and prompt"),
        ({"question": "a", "messages": [("user", "b")]}, "not question and messages"),
        ({"messages": [("user", "a"), ("ai", "b")]}, "must end with"),
        ({"messages": [HumanMessage([IMAGE])]}, "type 'image'"),
        ({"messages": [HumanMessage([{"type": "hologram"}])]}, "type 'hologram'"),
        ({"messages": [ChatMessage("a", role="critic")]}, "role 'critic'"),
        ({"question": "a" * 9000}, "9006 tokens.*holds 8192"),
        ({"question": "a" * 8000}, "8006 tokens and the run needs.*8192.*lower max_new_tokens"),
        ({"question": "a" * 3_000_000}, "3000000 characters"),
    ],
)
def test_bad_input_names_its_cause(create, given, cause):
    graph = create()
    with pytest.raises(ValueError, match=cause):
        graph.invoke(given)
    assert graph.backend.requests == []


def test_a_prompt_too_long_never_reaches_the_model(create, backend, model):
    passes = count_passes(model)
    with pytest.raises(ValueError, match=r"3019 tokens.*holds 2048"):
        create(backend).invoke({"question": "a" * 3000})
    assert passes == []


def test_a_users_stop_string(create):
    graph = create(ScriptedBackend({"A:": " one", " one": " two", " two": " three"}))
    result = graph.invoke({"question": "Count."}, context={"stop": "thr"})
    assert result.get("paths", result.get("rounds"))[0]["text"] == " one two"


def test_a_system_prompt_and_examples(create):
    graph = create()
    context = {"system_prompt": "Be {brief}.", "examples": [("1+1?", "2")]}
    graph.invoke({"messages": [("system", "Be kind."), ("user", "Why?")]}, context=context)
    assert graph.backend.contexts[0] == "Be {brief}.\n\nBe kind.\nQ: 1+1?\nA: 2\nQ: Why?\nA:"
    with pytest.raises(ValueError, match="need question or messages, not prompt"):
        graph.invoke({"prompt": "Why?"}, context=context)


def test_without_a_system_role_the_system_prompt_opens_the_question(gcot, model):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}"
    graph = gcot(TransformersBackend.from_model(model, tiny_tokenizer(refusal + TEMPLATE)))
    short = {"max_new_tokens": 3, "max_answer_tokens": 1}
    first, second = (
        graph.invoke({"question": question}, context={**short, "system_prompt": system})
        for system, question in [("Be brief.", "Why?"), (None, "Be brief.\n\nWhy?")]
    )
    assert (first["reasoning"], first["usage"]) == (second["reasoning"], second["usage"])
