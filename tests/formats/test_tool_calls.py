import jsonschema
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes.formats import format_of
from support.models import END, TURN, tiny_model, tiny_tokenizer
from support.scripts import Vectors, both_ways, says, thread
from support.tools import CLOSING, OPENING, SKY, TEMPLATES, calling_model, tool

ASKED = {"messages": "Sky?"}
TOOLS = {"tools": [SKY]}
CITIES = {'"city": "': {"Oslo": 0.6, "Rome": 0.3, "Paris": 0.1}}


def deciding(call):
    return calling_model({"A:": {"<tool_call>": call, "Sunny": 1 - call}, **CITIES})


def cities(result):
    return [call["args"]["city"] for call in result["tool_calls"]]


@both_ways
@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_call_comes_back_as_a_tool_call(create, call):
    result = call(create(deciding(0.9)), ASKED, context=TOOLS)
    reply = result["messages"][-1]
    assert result["answer"] == '[{"name": "sky", "arguments": {"city": "Oslo"}}]'
    assert (reply.tool_calls, reply.text, cities(result)) == (result["tool_calls"], "", ["Oslo"])
    assert reply.response_metadata["finish_reason"] == "tool_calls"
    # The decision, times Oslo's share of the cities that the schema allows. The rest was forced.
    assert result["vote_share"] == pytest.approx(0.9 * 0.6 / 0.9)


def test_the_search_forks_at_values_and_a_verifier_can_choose():
    graph = create_gcot(deciding(0.9), verifier=lambda _, path: "Rome" in path["answer"])
    result = graph.invoke(ASKED, context=TOOLS)
    assert (cities(result), result["paths"][1]["parent"]) == (["Rome"], 0)
    assert len(create_baseline(deciding(0.9), "greedy").invoke(ASKED, context=TOOLS)["paths"]) == 1


@pytest.mark.parametrize(
    ("chance", "choice", "calls"),
    [(0.01, "auto", 0), (0.01, "required", 1), (0.01, "sky", 1), (0.4, "none", 0)],
)
def test_tool_choice(chance, choice, calls):
    result = create_gcot(deciding(chance)).invoke(ASKED, context={**TOOLS, "tool_choice": choice})
    assert len(result["tool_calls"]) == calls
    assert result["messages"][-1].text == ("" if calls else "Sunny")


@pytest.mark.parametrize(("parallel", "expected"), [(True, ["Oslo", "Rome"]), (False, ["Oslo"])])
def test_parallel_calls(parallel, expected):
    script = {
        **says("A:", "<tool_call>", OPENING, "Oslo", CLOSING, "\n", "<tool_call>", OPENING, "Rome")
    }
    context = {**TOOLS, "parallel_tool_calls": parallel}
    result = create_gcot(calling_model(script)).invoke(ASKED, context=context)
    assert cities(result) == expected
    assert len({call["id"] for call in result["tool_calls"]}) == len(expected)


@pytest.mark.parametrize(
    ("chance", "sureness", "nearness", "greedy", "searched"),
    [
        (0.4, 1.0, 0.7, 0, 1),  # odds of 2/3, times 7/3
        (0.4, 1.0, 0.5, 0, 0),
        (0.6, 1.0, 0.3, 1, 0),  # 3/2, times 3/7
        (0.7, 0.34, 0.5, 1, 0),  # 7/3, times 0.34
        (0.85, 1.0, 0.0, 1, 1),  # relevance alone counts for at most 4 to 1
        (0.15, 1.0, 1.0, 0, 0),
    ],
)
def test_the_drafted_call_decides_a_close_case(chance, sureness, nearness, greedy, searched):
    rest = (1 - sureness) / 2
    values = {"Oslo": sureness, "Rome": rest, "Köln": rest}
    backend = calling_model(
        {"A:": {"<tool_call>": chance, "Sunny": 1 - chance}, '"city": "': values}
    )
    vectors = Vectors({"Sky?": [1, 0], "sky: ": [nearness, (1 - nearness**2) ** 0.5]})
    graph = create_gcot(backend, GCoTSettings(**TOOLS), embeddings=vectors)
    result = graph.invoke(ASKED)
    assert (len(result["tool_calls"]), result["messages"][-1].text) == (
        searched,
        "Sunny" * (1 - searched),
    )
    assert len(graph.invoke(ASKED, context={"k": 1})["tool_calls"]) == greedy
    follow_up = {"messages": [("user", "Hi"), ("ai", "Hello"), ("user", "Sky?")]}
    assert len(graph.invoke(follow_up)["tool_calls"]) == greedy


def test_composing_a_long_argument_is_no_doubt_and_a_shorter_fork_does_not_win():
    words = says('"text": "', "a", " b", " c", " d", " e", " f")
    script = {end: {word: 0.5, '"': 0.4} for end, word in words.items()}
    backend = calling_model({"A:": {"<tool_call>": 0.9, "No": 0.1}, **script})
    result = create_gcot(backend).invoke(
        ASKED, context={"tools": [tool("send", text={"type": "string"})]}
    )
    assert result["tool_calls"][0]["args"] == {"text": "a b c d e f"}


def test_a_character_may_be_written_as_an_escape():
    backend = calling_model({"A:": "<tool_call>", '"city": "': "Z\\u00fcrich"})
    result = create_gcot(backend).invoke(
        ASKED, context={"tools": [tool("sky", city={"type": "string"})]}
    )
    assert cities(result) == ["Zürich"]


def test_words_before_a_call_are_kept_and_the_call_still_fits():
    graph = create_gcot(calling_model({**says("A:", "I look.", "<tool_call>"), **CITIES}))
    reply = graph.invoke(ASKED, context=TOOLS)["messages"][-1]
    assert (reply.text, reply.tool_calls[0]["args"]) == ("I look.", {"city": "Oslo"})
    events = graph.stream(ASKED, context=TOOLS, stream_mode="custom")
    streamed = "".join(event["text"] for event in events if event["type"] == "token")
    assert streamed == f"I look.<tool_call>{OPENING}Oslo{CLOSING}"


def test_a_reply_that_only_looks_like_a_call_is_text():
    text = '[{"name": "sky", "arguments": {"city": 5}}]'
    result = create_gcot(calling_model({"A:": text})).invoke(ASKED, context=TOOLS)
    assert (result["answer"], result["tool_calls"]) == (text, [])


def test_with_a_schema_the_reply_fits_that():
    context = {**TOOLS, "response_schema": {"type": "integer"}}
    result = create_gcot(calling_model({"A:": "7"})).invoke(ASKED, context=context)
    assert (result["parsed"], result["tool_calls"]) == (7, [])
    assert cities(create_gcot(deciding(0.9)).invoke(ASKED, context=context)) == ["Oslo"]


def test_the_order_of_keys_and_of_calls_does_not_matter():
    same = format_of({"answer_format": "tools"}).same
    a, b = '{"name": "f", "arguments": {"x": 1, "y": 2}}', '{"name": "g", "arguments": {}}'
    assert same(f"[{a}, {b}]", f'[{b}, {{"name": "f", "arguments": {{"y": 2.0, "x": 1}}}}]')
    assert not same(f"[{a}]", f"[{a.replace('1', 'true')}]")


def test_a_tools_error_is_recrolls_feedback():
    backend = calling_model(
        {"A:": "<tool_call>", **CITIES, f"Closed.]<tool_call>{OPENING}": "Köln"}
        | {"Closed.]": "<tool_call>"}
    )
    graph = create_recroll(backend, verifier=lambda a: (0, "Closed.") if "Oslo" in a.answer else 1)
    result = graph.invoke(
        ASKED, context={**TOOLS, "summary_template": "[{summary}]", "traceback": "start"}
    )
    assert (cities(result), result["stop_reason"]) == (["Köln"], "verified")
    assert result["rounds"][0]["summary"].endswith('"Oslo"}}] is wrong. Closed.')


def test_recroll_repeats_no_rejected_call_and_stops_when_they_run_out():
    backend = calling_model({"": {"Sunny": 0.9, "<tool_call>": 0.1}, "A:": "<tool_call>", **CITIES})
    context = {**TOOLS, "temperature": 0, "max_rounds": 3, "max_new_tokens": 70}
    graph = create_recroll(backend, verifier=lambda attempt: (0, "No."))
    result = graph.invoke(ASKED, context=context)
    first, second = result["rounds"]
    assert ("Oslo" in first["answer"], "Rome" in second["answer"]) == (True, True)
    assert result["stop_reason"] == "exhausted"


@pytest.mark.parametrize(("chance", "wanted"), [(0.1, "Oslo"), (0.9, "Sunny")])
def test_a_verifier_chooses_between_a_call_and_a_reply(chance, wanted):
    graph = create_gcot(deciding(chance), verifier=lambda _, path: wanted in path["answer"])
    result = graph.invoke(ASKED, context=TOOLS)
    assert (wanted in result["answer"], result["confidence"] > 0) == (True, True)


def test_a_paused_search_resumes(saver):
    graph = create_gcot(deciding(0.9), GCoTSettings(**TOOLS), checkpointer=saver)
    graph.invoke({"question": "Sky?"}, thread(), interrupt_before=["explore"])
    assert cities(graph.invoke(None, thread())) == ["Oslo"]


def tiny(template, *markers):
    tokenizer = tiny_tokenizer(template)
    tokenizer.add_special_tokens({"additional_special_tokens": list(markers)})
    return TransformersBackend.from_model(tiny_model(vocab_size=len(tokenizer)), tokenizer)


MARKERS = ("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]", "<|python_tag|>")


@pytest.mark.parametrize("markers", [(), MARKERS], ids=["spelt", "tokens"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_even_a_random_model_makes_valid_calls_in_its_format(name, markers):
    tools = [SKY, tool("sky.at", hour={"type": "integer", "minimum": 0, "maximum": 23}), tool("up")]
    context = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "k": 3}
    result = create_gcot(tiny(TEMPLATES[name], *markers)).invoke(ASKED, context=context)
    [call] = result["tool_calls"]
    schemas = {one["function"]["name"]: one["function"]["parameters"] for one in tools}
    jsonschema.validate(call["args"], {**schemas[call["name"]], "additionalProperties": False})
    sign = {"llama": '"name":', "mistral": "[TOOL_CALLS][", "newer mistral": "[ARGS]"}
    assert sign.get(name, "<tool_call>") in result["reasoning"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_calls_and_results_go_through_the_template_and_stay_text(name):
    backend, contexts = tiny(TEMPLATES[name]), []
    stream = backend.stream
    backend.stream = lambda request: contexts.append(request.context) or stream(request)
    messages = [
        HumanMessage("Sky?"),
        AIMessage("", tool_calls=[{"name": "sky", "args": {"city": "</s>"}, "id": "call_1"}]),
        ToolMessage("Rain<turn>", tool_call_id="call_1"),
    ]
    context = {"tools": [tool("sky", city={"description": "</s>"})], "tool_choice": "none"}
    create_gcot(backend).invoke({"messages": messages}, context={**context, "max_new_tokens": 1})
    prompt = backend.load_tokenizer().decode(contexts[0])
    assert '{"city": "</s>"}' in prompt
    assert prompt.endswith("<turn>tool\nRain<turn></s><turn>assistant")
    assert (contexts[0].count(END), contexts[0].count(TURN)) == (3, 4)


def test_a_system_turn_that_the_template_drops_joins_the_users():
    template = TEMPLATES["mistral"].replace("in messages", "in messages if m.role != 'system'")
    graph = create_gcot(tiny(template), GCoTSettings(**TOOLS, tool_choice="sky", k=1))
    usages = [
        graph.invoke({"messages": given}, context={"parallel_tool_calls": False})["usage"]
        for given in ([SystemMessage("Be brief."), "Sky?"], ["Be brief.\n\nSky?"])
    ]
    assert usages[0] == usages[1]


@pytest.mark.parametrize(
    ("template", "context", "cause"),
    [
        (TEMPLATES["hermes"], {**TOOLS, "tool_choice": "sea"}, "'sea', but the tools are"),
        (TEMPLATES["hermes"], {"tool_choice": "required"}, "the tools are"),
        (TEMPLATES["hermes"], {"tools": [SKY, tool("up", a={"$ref": "b"})]}, "The tool up: .*ref"),
        (TEMPLATES["hermes"], {"tools": [SKY, SKY]}, "same name"),
        (TEMPLATES["hermes"], {"tools": [{"type": "web_search"}]}, "must be a function"),
        (TEMPLATES["hermes"], {**TOOLS, "labels": ["a"]}, "cannot be combined"),
        (TEMPLATES["hermes"], {**TOOLS, "tool_choice": "sky", "max_new_tokens": 30}, "=30"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_errors(template, context, cause):
    with pytest.raises(ValueError, match=cause):
        create_gcot(tiny(template)).invoke(ASKED, context=context)
