"""What the endpoint refuses, always in OpenAI's shape and before the model runs."""

import json

import httpx
import openai
import pytest

from backtrail.adapters.endpoint import limits
from backtrail.graphs import GCoTSettings, create_gcot
from support.endpoint import CITY, KEY, WEATHER, assistant, graphs_on, serving, user
from support.schemas import chain_of_references

ASKED = {"model": "gcot", "messages": user("Thanks!")}
PATH = "chat/completions"


@pytest.fixture(scope="module")
def backend():
    return assistant()


@pytest.fixture(scope="module")
def client(backend):
    def fail(question, path):
        raise OSError("a private detail")

    others = {
        "broken": create_gcot(backend, verifier=fail),
        "wide": create_gcot(backend, GCoTSettings(k=20)),
    }
    with serving(graphs_on(backend) | others) as client:
        yield client


@pytest.fixture(scope="module")
def http(client):
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    with httpx.Client(base_url=str(client.base_url), headers=headers, timeout=60) as http:
        yield http


def message_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error["message"]


def fitting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def taking(schema):
    parameters = {"properties": {"a": schema}}
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


def calling(arguments):
    call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call]}, *user("?")]}


def allowing(mode, *tools):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
    return {"tools": [WEATHER], "tool_choice": choice}


BAD_FIELDS = [
    ({"messages": []}, "messages"),
    ({"messages": "Hi"}, "messages"),
    ({"messages": user(" ")}, "empty"),
    ({"messages": user("x" * 9000)}, "too long"),
    ({"messages": user([{"type": "image_url", "image_url": {"url": "a.png"}}])}, "only text"),
    ({"messages": user([{"type": "file", "file": {"file_id": "a"}}])}, "only text"),
    ({"messages": [{"role": "robot", "content": "?"}]}, "role"),
    ({"messages": [{"role": "assistant", "content": ""}]}, "empty"),
    ({"n": 9}, "or equal to 8"),
    ({"top_logprobs": 21}, "top_logprobs"),
    ({"chat_template_kwargs": {"chat_template": "a"}}, "only switches"),
    ({"chat_template_kwargs": {"thinking": "<|end|>"}}, "chat_template_kwargs"),
    ({"reasoning_effort": "high<|end|>"}, "reasoning_effort"),
    ({"guided_regex": "a+"}, "not support guided_regex"),
    ({"logit_bias": {"1": 5}}, "logit_bias"),
    ({"frequency_penalty": 0.5}, "frequency_penalty"),
    ({"temperature": -1}, "temperature"),
    ({"top_k": -2}, "top_k"),
    ({"model": "recroll", "top_k": 5}, "cannot change top_k"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"k": 17}, "limit is 16"),
    ({"k": "17"}, "limit is 16"),
    ({"model": "wide", "k": 21}, "limit is 20"),
    ({"model": "recroll", "max_rounds": 17}, "limit is 16"),
    ({"model": "recroll", "top_p": 0.5}, "cannot change top_p"),
    ({"model": "greedy", "k": 2}, "cannot change k"),
    ({"labels": list(map(str, range(129)))}, "at most 128"),
    ({"labels": ["a", "b" * 201]}, "at most 200"),
    ({"labels": dict.fromkeys(map(str, range(129)), "x")}, "at most 128"),
    ({"labels": {"a": "b" * 201}}, "at most 200"),
    ({"stop": ["a"] * 17}, "at most 16"),
    ({"model": "recroll", "traceback": "sdlg"}, "not support traceback"),
    ({"model": "recroll", "generate_context": {"k": 64}}, "not support generate_context"),
    ({"template_args": {"chat_template": "{{ 1 }}"}}, "not support template_args"),
    ({"answer_pattern": "a+"}, "not support answer_pattern"),
    ({"ranks": [1, 2]}, "not support ranks"),
    ({"response_schema": CITY}, "not support response_schema"),
    (fitting({"$ref": "other.json"}), "its own schema"),
    (taking({"anyOf": [{"$ref": "other.json#/a"}]}), "its own schema"),
    (fitting({"type": "string", "pattern": "(a"}), "not a regular expression"),
    (fitting(chain_of_references(45, 50)), "more than 100 levels"),
    (taking(json.loads('{"items":' * 150 + "{}" + "}" * 150)), "more than 100 levels"),
    ({"response_format": {"type": "json_schema"}}, "json_schema"),
    ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "function"),
    ({"tools": [WEATHER], "tool_choice": "weather"}, "tool_choice"),
    ({"tool_choice": "required"}, "the tools are []"),
    (allowing("auto", {"function": {"name": "wether"}}), "'wether', but the tools are ['weather']"),
    (allowing("auto", {"type": "custom"}), "a function with a name"),
    (allowing("any", WEATHER), "needs a mode"),
    (allowing("required"), "the tools are []"),
]


@pytest.mark.parametrize("stream", [False, True])
def test_bad_fields(http, backend, stream):
    backend.requests.clear()
    for fields, cause in BAD_FIELDS:
        assert cause in message_of(http.post(PATH, json=ASKED | fields | {"stream": stream}), 400)
    assert backend.requests == []


def test_what_only_looks_like_those_is_served(http):
    tool = taking({"properties": {"pattern": {"$ref": "#/properties/a"}}})
    broken = map(calling, ["", '{"text": "Buy oat m', "[1]", {"a": 1}])
    for fields in (tool, *broken, {"model": "wide"}, {"audio": None, "tools": None}):
        assert http.post(PATH, json=ASKED | fields).status_code == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'"\\ud800"'], ids=len)
def test_a_body_that_is_no_request(http, body):
    assert message_of(http.post(PATH, content=body), 400).startswith("The request: ")


def test_a_body_that_is_too_large_or_not_marked_as_json(http):
    body = json.dumps(ASKED).encode().ljust(limits.MAX_BODY_BYTES)
    assert http.post(PATH, content=iter([body])).status_code == 200
    for content in (body + b" ", iter([body, b" "])):
        assert "limit of 2097152" in message_of(http.post(PATH, content=content), 413)
    response = http.post(PATH, json=ASKED, headers={"Content-Type": "text/plain"})
    assert "application/json" in message_of(response, 415)


def test_unknown_routes_and_models(http):
    assert "routes are" in message_of(http.post("embeddings"), 404)
    assert "routes are" in message_of(http.get(PATH), 405)
    assert "gcot" in message_of(http.get("models/gpt"), 404)
    assert "gcot" in message_of(http.post(PATH, json=ASKED | {"model": "some/checkpoint"}), 404)


@pytest.mark.parametrize("header", ["", KEY, f"Basic {KEY}", f"Bearer {KEY}x", b"Bearer \xe9"])
def test_a_wrong_key(http, header):
    for method, path in [("GET", "models"), ("GET", "models/gcot"), ("POST", PATH)]:
        response = http.request(method, path, json=ASKED, headers={"Authorization": header})
        assert KEY not in message_of(response, 401)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_beyond_the_window_has_the_code_that_clients_look_for(client, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="gcot", messages=user("x" * 9000), stream=stream)
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize("model", ["gcot", "recroll", "greedy"])
@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_generous_token_limit_is_only_an_upper_bound(client, model, name):
    messages = user("x" * 6000 + "Thanks!")
    reply = client.chat.completions.create(model=model, messages=messages, **{name: 10**7})
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("You are welcome.", "stop")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fields", [fitting(CITY), {"tools": [WEATHER], "tool_choice": "required"}])
def test_output_that_is_cut_off_says_so_and_hands_over_no_half(client, fields, stream):
    reply = client.chat.completions.create(**ASKED, **fields, max_tokens=1, stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    messages = [choice.delta if stream else choice.message for choice in choices]
    assert choices[-1].finish_reason == "length"
    assert not any(message.content or message.tool_calls for message in messages)


@pytest.mark.parametrize("stream", [False, True])
def test_the_servers_own_failure_goes_to_its_log(client, caplog, stream):
    with pytest.raises(openai.APIError, match="failed with OSError") as caught:
        list(client.chat.completions.create(model="broken", messages=user("Who?"), stream=stream))
    assert caught.value.type == "server_error"
    assert "private" not in str(caught.value)
    assert "a private detail" in caplog.text
