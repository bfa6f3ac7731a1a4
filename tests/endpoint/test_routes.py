"""Responses, completions, log probabilities and the fields that clients add."""

import math

import openai
import pytest
import torch
from openai.types.responses import ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import TransformersBackend
from support.endpoint import WEATHER, assistant, graphs_on, serving, user
from support.models import END, tiny_model, tiny_tokenizer
from support.scripts import Recording, says
from support.tools import tool

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's word on completions
FLAT_WEATHER = {"type": "function", **WEATHER["function"], "strict": False}
SHORT = {"answer_format": "short"}
EVENT = TypeAdapter(ResponseStreamEvent)
WORDS = [f" w{n}" for n in range(300)]


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module")
def backend():
    return assistant()


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def client(backend, model):
    talker = Recording(says("A:", *WORDS))
    others = {
        **{name: create_baseline(backend, name) for name in ("temperature", "top_k")},
        "tiny": create_baseline(TransformersBackend.from_model(model, tiny_tokenizer()), "greedy"),
        "sampler": create_baseline(
            TransformersBackend.from_model(model, tiny_tokenizer()), "temperature"
        ),
        "talker": create_gcot(talker, GCoTSettings(answer_format="text")),
        "curt": create_gcot(talker, GCoTSettings(answer_format="text", max_new_tokens=5)),
    }
    with serving(graphs_on(backend) | others) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def respond(request, client):
    def respond(given, model="gcot", **fields):
        if request.param == "whole":
            return client.responses.create(model=model, input=given, **fields)
        events = list(client.responses.create(model=model, input=given, stream=True, **fields))
        assert [EVENT.validate_python(e.to_dict()).sequence_number for e in events] == [
            *range(len(events))
        ]
        response = events[-1].response
        done = [event.item for event in events if event.type == "response.output_item.done"]
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        assert [item.to_dict() for item in done] == [item.to_dict() for item in response.output]
        assert "".join(deltas) == response.output_text
        return response

    return respond


def test_a_response_in_words(respond):
    found = respond("Thanks!", instructions="Help.", store=True)
    assert (found.output_text, found.status) == ("You are welcome.", "completed")
    assert found.usage.total_tokens == found.usage.input_tokens + found.usage.output_tokens
    found = respond("Thanks!", max_output_tokens=2)
    assert (found.output_text, found.incomplete_details.reason) == ("You are", "max_output_tokens")


def test_a_response_calls_a_tool_and_reads_its_result(respond):
    given = [{"role": "user", "content": [{"type": "input_text", "text": "Is it cold in Oslo?"}]}]
    [call] = respond(given, tools=[FLAT_WEATHER]).output
    assert (call.type, call.name, call.arguments) == (
        "function_call",
        "weather",
        '{"city": "Oslo"}',
    )
    given += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "-3"}]
    assert respond(given, tools=[FLAT_WEATHER]).output_text == "It is -3."
    forced = {"type": "function", "name": "weather"}
    assert respond("Thanks!", tools=[FLAT_WEATHER], tool_choice=forced).output[0].name == "weather"


def test_a_response_is_the_models_own_text_unless_the_answer_is_asked_for(respond):
    [message] = respond("Who?", "greedy", extra_body=SHORT).output
    thought, answer = respond("Who?", "greedy", extra_body=SHORT | {"reply": "answer"}).output
    assert (thought.type, answer.type) == ("reasoning", "message")
    assert message.content[0].text == thought.content[0].text != answer.content[0].text


def test_the_clients_helpers(client):
    assert client.responses.parse(
        model="gcot", input="Where?", text_format=Place
    ).output_parsed == (Place(city="Rome"))
    with client.responses.stream(model="gcot", input="Thanks!") as stream:
        assert stream.get_final_response().output_text == "You are welcome."


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "stores no conversations"),
        ({"conversation": "conv_1"}, "stores no conversations"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only text"),
        ({"tool_choice": {"type": "web_search"}}, "runs no tools"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, r"tools are \[\]"),
        ({"background": True}, "background"),
    ],
)
def test_what_a_response_refuses(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(**{"model": "gcot", "input": "Thanks!", **fields})


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_reasoning_and_its_switches_reach_the_template(client, backend, monkeypatch, route):
    tokenizer, seen = backend.load_tokenizer(), []
    encode = tokenizer.encode_chat
    monkeypatch.setattr(
        tokenizer,
        "encode_chat",
        lambda turns, **kw: seen.append((turns, kw)) or encode(turns, **kw),
    )
    reply, tools = {"role": "assistant", "content": "Yes."}, [WEATHER]
    if route == "chat":
        messages = [*user("Well?"), {**reply, "reasoning_content": "Hm."}, *user("Thanks!")]
        client.chat.completions.create(
            model="gcot", messages=messages, tools=tools, reasoning_effort="low"
        )
    else:
        thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
        given = [*user("Well?"), thought, reply, *user("Thanks!")]
        client.responses.create(
            model="gcot", input=given, tools=[FLAT_WEATHER], reasoning={"effort": "low"}
        )
    turns, variables = seen[0]
    assert turns[1] == {**reply, "reasoning_content": "Hm."}
    assert (variables["enable_thinking"], variables["reasoning_effort"]) == (True, "low")


def test_an_unknown_field_is_logged_once(client, caplog):
    for _ in range(2):
        client.chat.completions.create(model="gcot", messages=user("Thanks!"), extra_body={"zz": 1})
    assert caplog.text.count("'zz' of a request is ignored") == 1


def test_without_a_limit_a_reply_runs_to_its_end(client):
    def words(model):
        reply = client.chat.completions.create(model=model, messages=user("Talk."))
        return len(reply.choices[0].message.content.split())

    assert (words("talker"), words("curt")) == (300, 5)


@pytest.mark.parametrize("messages", [user("Thanks!"), user("Is it cold in Oslo?")])
def test_words_are_streamed_once_it_is_decided_that_no_tool_is_called(client, messages):
    chunks = client.chat.completions.create(
        model="gcot", messages=messages, tools=[WEATHER], stream=True
    )
    texts = [text for chunk in chunks if (text := chunk.choices[0].delta.content)]
    assert texts == (["You", " are", " welcome", "."] if messages == user("Thanks!") else [])


@pytest.mark.parametrize("stream", [False, True])
def test_several_replies_differ_by_their_seeds(client, stream):
    def texts(**fields):
        options = {"model": "sampler", "messages": user("Hi"), "max_tokens": 6, **fields}
        options["extra_body"] = {"answer_format": "text"}
        if not stream:
            return [c.message.content for c in client.chat.completions.create(**options).choices]
        with client.chat.completions.stream(**options) as events:
            whole = events.until_done().current_completion_snapshot
        return [choice.message.content for choice in whole.choices]

    three = texts(n=3, seed=5)
    assert len(set(three)) == 3
    assert three == [*texts(seed=5), *texts(seed=6), *texts(seed=7)]


def logprobs_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_a_prompt_is_scored_as_plain_transformers_scores_it(client, model, max_tokens):
    prompts = [[256, *range(40, 90), END, 7, 9], [n % 250 for n in range(600)]]
    found = client.completions.create(
        model="tiny", prompt=prompts, echo=True, logprobs=1, max_tokens=max_tokens, temperature=0
    )
    for ids, choice in zip(prompts, found.choices, strict=True):
        table, steps = logprobs_of(model, ids), choice.logprobs
        expected = [table[place, id].item() for place, id in enumerate(ids[1:])]
        expected += [table[-1].max().item()] * max_tokens
        assert steps.token_logprobs[0] is None
        assert steps.token_logprobs[1:] == pytest.approx(expected, abs=1e-3)
        best = [max(top.values()) for top in steps.top_logprobs[1 : len(ids)]]
        assert best == pytest.approx(table.max(-1).values[:-1].tolist(), abs=1e-3)


def test_a_reply_has_the_probabilities_of_its_tokens(client):
    options = {"model": "gcot", "messages": user("Thanks!"), "logprobs": True, "top_logprobs": 2}
    [choice] = client.chat.completions.create(**options).choices
    *_, last = client.chat.completions.create(**options, stream=True)
    steps = choice.logprobs.content
    assert last.choices[0].logprobs.content == steps
    assert "".join(step.token for step in steps).strip() == choice.message.content
    assert all(step.top_logprobs[0].token == step.token for step in steps)
    assert [len(step.top_logprobs) for step in steps] == [2] * len(steps)
    assert all(math.exp(step.logprob) > 0.5 for step in steps)


@pytest.mark.parametrize("method", ["gcot", "greedy", "recroll"])
def test_a_completion_keeps_the_models_text(client, method):
    options = {"model": method, "prompt": "Thanks!\nA:", "stop": "\n"}
    [choice] = client.completions.create(**options).choices
    assert (choice.text, choice.finish_reason) == (" You are welcome.", "stop")
    chunks = client.completions.create(**options, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": [[999]]}, "token ids"),
        ({"prompt": ""}, "empty"),
        ({"prompt": [[]]}, "empty"),
        ({"prompt": [[]], "echo": True}, "empty"),
        ({"prompt": [5] * 3000, "echo": True}, "too long"),
        ({"prompt": ["a"] * 65}, "at most 64"),
        ({"max_tokens": 0}, "only with echo"),
        ({"prompt": ["a" * 400] * 64, "n": 8, "echo": True, "logprobs": 20}, "limit of 262144"),
        ({"prompt": ["a"] * 64, "n": 8, "max_tokens": 1000}, "limit of 262144"),
        ({"suffix": "end"}, "suffix"),
    ],
)
def test_what_a_completion_refuses(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.completions.create(**{"model": "tiny", "prompt": "a", **fields})


@pytest.mark.parametrize("method", ["gcot", "greedy", "recroll", "tiny"])
@pytest.mark.parametrize("echo", [False, True])
def test_white_space_is_a_prompt_like_any_other(client, backend, method, echo):
    ids = (tiny_tokenizer() if method == "tiny" else backend.load_tokenizer()).encode("\n")
    options = {"model": method, "max_tokens": 3, "echo": echo}
    as_text, as_ids = (client.completions.create(prompt=one, **options) for one in ("\n", ids))
    assert as_text.usage == as_ids.usage
    assert as_ids.choices[0].text.endswith(as_text.choices[0].text)


@pytest.mark.parametrize("top_k", [-1, 0])
def test_a_top_k_below_one_lifts_the_limit(client, backend, top_k):
    for method in ("gcot", "recroll", "temperature", "top_k"):
        backend.requests.clear()
        reply = client.chat.completions.create(
            model=method, messages=user("Thanks!"), extra_body={"top_k": top_k}
        )
        assert reply.choices[0].message.content == "You are welcome."
        assert {request.top_k for request in backend.requests} == {None}


def test_only_an_allowed_tool_is_called(client):
    def called(mode, name, text):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        reply = client.chat.completions.create(
            model="gcot",
            messages=user(text),
            tools=[WEATHER, tool("clock")],
            tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
        )
        return [call.function.name for call in reply.choices[0].message.tool_calls or []]

    assert called("auto", "weather", "Is it cold in Oslo?") == ["weather"]
    assert called("auto", "weather", "Thanks!") == []
    assert called("required", "clock", "Is it cold in Oslo?") == ["clock"]


@pytest.mark.parametrize("method", ["gcot", "recroll"])
@pytest.mark.parametrize("tools", [[], [WEATHER]])
def test_a_last_message_of_the_assistant_is_followed_by_another(client, backend, method, tools):
    backend.requests.clear()
    messages = [*user("Hi"), {"role": "assistant", "content": "Hello."}]
    client.chat.completions.create(model=method, messages=messages, tools=tools)
    assert backend.contexts[0] == "user : Hi\nassistant : Hello.\nuser : \nA:"


def test_a_result_whose_call_was_trimmed_away_is_still_read(client, backend):
    backend.requests.clear()
    messages = [{"role": "tool", "tool_call_id": "gone", "content": "-3"}, *user("Thanks!")]
    reply = client.chat.completions.create(model="gcot", messages=messages, tools=[WEATHER])
    assert reply.choices[0].message.content == "You are welcome."
    assert "-3" in backend.contexts[0]


def test_a_response_takes_a_limited_number_of_items(client):
    with pytest.raises(openai.BadRequestError, match="limit of 8192 items"):
        client.responses.create(
            model="gcot", input=[{"type": "function_call", "call_id": ""}] * 9000
        )


def test_offsets_point_into_the_text_past_a_bos_and_characters_of_several_tokens(client):
    options = {"model": "tiny", "prompt": "é漢 x", "echo": True, "logprobs": 1, "max_tokens": 0}
    [choice] = client.completions.create(**options).choices
    assert choice.logprobs.text_offset == [0, 0, 0, 1, 1, 1, 2, 3]


def test_the_bytes_of_a_reply_spell_its_text(client):
    options = {"messages": user("Hi"), "logprobs": True, "extra_body": {"labels": ["🦔é"]}}
    [choice] = client.chat.completions.create(model="tiny", **options).choices
    assert bytes(byte for step in choice.logprobs.content for byte in step.bytes).decode() == "🦔é"


@pytest.mark.parametrize("quote", [{}, {"x-quote": True}])
def test_the_servers_own_prompt_is_not_sent_as_an_alternative(quote):
    script = {'"code": "': {"hi": 0.5, "ZEBRA": 0.3, "yo": 0.2}, **says("ZEBRA", '"')}
    script |= {'"hi': '"', '"yo': '"'}
    graph = create_gcot(Recording(script), GCoTSettings(system_prompt="The code is ZEBRA."))
    schema = {"type": "object", "properties": {"code": {"type": "string", **quote}}}
    form = {
        "type": "json_schema",
        "json_schema": {"name": "r", "schema": schema | {"required": ["code"]}},
    }
    with serving({"m": graph}) as client:
        reply = client.chat.completions.create(
            model="m", messages=user("hi or yo"), response_format=form
        )
    assert "ZEBRA" not in reply.to_json()
    assert [one["value"] for one in reply.fields["/code"]["alternatives"]] == ["yo"]
