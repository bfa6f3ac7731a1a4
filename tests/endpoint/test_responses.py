"""What Codex and Vercel's AI SDK send to /v1/responses, and where its errors point."""

import httpx
import openai
import pytest

from backtrail.adapters.endpoint import limits
from backtrail.adapters.endpoint.kept_items import ItemStore
from backtrail.graphs import GCoTSettings, create_gcot
from support.endpoint import CITY, KEY, assistant, graphs_on, serving, user
from support.thinkers import thinker

WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
CLOCK = {"type": "function", "name": "clock", "description": "Tells the time."}
SEARCH = {"type": "web_search", "external_web_access": False}


def group(name, *tools):
    return {"type": "namespace", "name": name, "description": "Outdoors.", "tools": list(tools)}


def reference(item):
    return {"type": "item_reference", "id": item.id}


@pytest.fixture(scope="module")
def backend():
    return assistant()


@pytest.fixture(scope="module")
def client(backend):
    thinking = thinker("deepseek", ["Let", " me", " see", "."], ["Fine", "."])
    others = {"thinker": create_gcot(thinking, GCoTSettings(answer_format="text"))}
    with serving(graphs_on(backend) | others) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def respond(request, client, backend):
    def respond(given, model="gcot", **fields):
        backend.requests.clear()
        if request.param == "whole":
            return client.responses.create(model=model, input=given, **fields)
        *_, last = client.responses.create(model=model, input=given, stream=True, **fields)
        return last.response

    return respond


@pytest.fixture
def shown(backend, monkeypatch):
    """The turns and the tools of each prompt."""
    tokenizer, shown = backend.load_tokenizer(), []
    encode = tokenizer.encode_chat

    def record(turns, **variables):
        shown.append((turns, [tool["function"] for tool in variables.get("tools", [])]))
        return encode(turns)

    monkeypatch.setattr(tokenizer, "encode_chat", record)
    return shown


def test_a_tool_that_only_openai_could_run_is_left_out(respond):
    found = respond("Is it cold in Oslo?", tools=[SEARCH, WEATHER, {"type": "not_invented_yet"}])
    assert [item.name for item in found.output] == [tool.name for tool in found.tools]
    assert respond("Thanks!", tools=[SEARCH]).output_text == "You are welcome."


def test_a_function_in_a_namespace_is_called_and_sent_back_under_both_names(respond, shown):
    tools = [CLOCK, group("sky", SEARCH, CLOCK, WEATHER), group("empty", SEARCH)]
    choice = {"type": "function", "name": "clock", "namespace": "sky"}
    [call] = respond("When?", tools=tools, tool_choice=choice).output
    assert (call.namespace, call.name) == ("sky", "clock")
    assert {one["name"]: one["description"] for one in shown[0][1]} == {
        "clock": "Tells the time.",
        "sky__clock": "Outdoors.\nTells the time.",
        "sky__weather": "",
    }
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Noon"}
    for sent in (call, reference(call)):
        shown.clear()
        respond([*user("When?"), sent, result], tools=tools)
        _, calling, answer = shown[0][0]
        assert calling["tool_calls"][0]["function"]["name"] == answer["name"] == "sky__clock"


def test_only_an_allowed_tool_is_called(respond):
    choice = {"type": "allowed_tools", "mode": "required", "tools": [SEARCH, CLOCK]}
    found = respond("Is it cold in Oslo?", tools=[WEATHER, CLOCK, SEARCH], tool_choice=choice)
    assert [(item.name, item.namespace) for item in found.output] == [("clock", None)]


def test_items_sent_by_their_ids_give_the_same_prompt_as_the_items(respond, shown):
    short = {"answer_format": "short", "reply": "answer"}
    items = respond("Who?", "greedy", extra_body=short).output
    assert [item.type for item in items] == ["reasoning", "message"]
    prompts = []
    for sent in (items, map(reference, items), ({"id": item.id} for item in items)):
        shown.clear()
        respond([*user("Who?"), *sent, *user("Thanks!")], tools=[WEATHER])
        prompts.append(shown[0][0])
    assert prompts[0] == prompts[1] == prompts[2]
    assert prompts[0][1]["reasoning_content"] == items[0].content[0].text


def test_an_item_is_not_kept_against_the_clients_wish(respond):
    [item] = respond("Thanks!", store=False).output
    with pytest.raises(openai.NotFoundError, match="send the items themselves") as caught:
        respond([*user("Thanks!"), reference(item), *user("Thanks!")])
    assert caught.value.param == "input.1.id"


def test_an_item_is_found_only_with_the_key_that_it_was_made_with(backend):
    with serving(graphs_on(backend), api_key=None) as ours:
        [item] = ours.responses.create(model="gcot", input="Thanks!").output
        again = {"model": "gcot", "input": [reference(item), *user("Thanks!")]}
        assert ours.responses.create(**again).output_text == "You are welcome."
        with pytest.raises(openai.NotFoundError):
            ours.with_options(api_key="another").responses.create(**again)


def test_the_items_that_have_been_unused_the_longest_make_room(monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_BYTES", 3500)
    kept = ItemStore().of_client("")
    for id in "abcde":
        kept.keep({"id": id, "content": [{"type": "output_text", "text": "x" * 1000}]})
        kept.find("a")
    assert [id for id in "abcde" if kept.find(id)] == ["a", "d", "e"]


def test_references_cannot_add_more_than_a_body_holds(client, monkeypatch):
    [item] = client.responses.create(model="gcot", input="Thanks!").output
    monkeypatch.setattr(limits, "MAX_BODY_BYTES", 2000)
    with pytest.raises(openai.APIStatusError, match="items referred to") as caught:
        client.responses.create(model="gcot", input=[{"id": item.id}] * 30)
    assert caught.value.status_code == 413


def test_the_tokens_of_the_reasoning_are_counted(client, respond):
    found = respond("Well?", "thinker")
    assert found.output[0].content[0].text == "Let me see."
    assert found.usage.output_tokens_details.reasoning_tokens == 4 < found.usage.output_tokens
    usage = client.chat.completions.create(model="thinker", messages=user("Well?")).usage
    assert usage.completion_tokens_details.reasoning_tokens == 4
    assert respond("Thanks!").usage.output_tokens_details.reasoning_tokens == 0


def after_a_reply(item):
    """Puts an item where its index differs from that of its message."""
    thought = {"type": "reasoning", "summary": []}
    items = [*user("?"), thought, {"role": "assistant", "content": "!"}, item]
    return {"instructions": "Help.", "input": items}


PARTS = [{"type": "input_text", "text": "See:"}, {"type": "input_image"}]
ELSEWHERE = {"$ref": "other.json"}
PLACES = {
    "input.0": {"input": [7]},
    "input.3.role": after_a_reply({"role": "robot", "content": "?"}),
    "input.3.content.1": after_a_reply({"role": "user", "content": PARTS}),
    "input.3.output.1": after_a_reply({"type": "function_call_output", "output": PARTS}),
    "input.3.output": after_a_reply({"type": "function_call_output", "call_id": "1"}),
    "input.3.name": after_a_reply({"type": "function_call", "call_id": "1"}),
    "input.3.type": after_a_reply({"type": "web_search_call", "id": "ws_1"}),
    "input.3.content": after_a_reply({"content": 7, "role": "user"}),
    "input.1.role": {"input": [*user("?"), {"content": "?"}]},
    "tools.1.name": {"tools": [SEARCH, {"type": "function", "function": WEATHER}]},
    "tools.0.type": {"tools": [{"name": "weather"}]},
    "tools.1.tools.0.parameters": {"tools": [CLOCK, group("a", CLOCK | {"parameters": ELSEWHERE})]},
    "tool_choice": {"tool_choice": 7},
    "tool_choice.name": {"tool_choice": {"type": "function"}},
    "text.format.schema": {"text": {"format": {"type": "json_schema", "schema": ELSEWHERE}}},
    "text.format.type": {"text": {"format": {"type": "yaml"}}},
    "reasoning.effort": {"reasoning": {"effort": "very high"}},
    "max_output_tokens": {"max_output_tokens": 0},
    "input": {"input": []},
}


def error_of(client, route, **body):
    headers = {"Authorization": f"Bearer {KEY}"}
    response = httpx.post(f"{client.base_url}{route}", json=body, headers=headers, timeout=60)
    assert response.status_code == 400, response.text
    return response.json()["error"]


@pytest.mark.parametrize("place", PLACES)
def test_an_error_names_its_place_in_the_request(client, place):
    error = error_of(client, "responses", **{"model": "gcot", "input": "Thanks!", **PLACES[place]})
    assert error["param"] == place
    assert error["message"].startswith(place.removesuffix(".type"))


@pytest.mark.parametrize("length", [9000, 90_000])
@pytest.mark.parametrize(
    ("route", "field"),
    [("responses", "input"), ("completions", "prompt"), ("chat/completions", "messages")],
)
def test_a_long_prompt_is_blamed_on_the_routes_own_field(client, route, field, length):
    given = user("x" * length) if field == "messages" else "x" * length
    error = error_of(client, route, model="gcot", **{field: given})
    assert (error["param"], error["code"]) == (field, "context_length_exceeded")
