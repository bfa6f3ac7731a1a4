"""The official client and `ChatOpenAI` work against the endpoint."""

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from support.endpoint import KEY, WEATHER, assistant, graphs_on, serving, user


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module")
def graphs():
    return graphs_on(assistant())


@pytest.fixture(scope="module")
def client(graphs):
    with serving(graphs) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    def ask(messages, model="gcot", **fields):
        if request.param == "whole":
            return client.chat.completions.create(model=model, messages=messages, **fields)
        options = {"model": model, "messages": messages, "stream_options": {"include_usage": True}}
        with client.chat.completions.stream(**options, **fields) as stream:
            return stream.until_done().current_completion_snapshot

    return ask


def test_the_models_are_the_methods(client, graphs):
    assert [model.id for model in client.models.list()] == list(graphs)
    assert client.models.retrieve("gcot").id == "gcot"


@pytest.mark.parametrize("method", ["gcot", "gcot_paper", "greedy", "recroll"])
def test_the_reply_and_usage_are_the_graphs(ask, graphs, method):
    given = {"messages": user("Who?")}
    expected = graphs[method].invoke(given, context={"answer_format": "short"})["messages"][-1]
    found = ask(user("Who?"), method, extra_body={"answer_format": "short"})
    [choice] = found.choices
    assert (choice.message.content, choice.finish_reason) == (expected.text, "stop")
    reasoning = getattr(choice.message, "reasoning_content", None)
    assert reasoning == expected.additional_kwargs.get("reasoning_content")
    counts = [found.usage.prompt_tokens, found.usage.completion_tokens, found.usage.total_tokens]
    assert counts == list(expected.usage_metadata.values())


def test_the_confidence_comes_with_the_finish_reason(client, graphs):
    expected = graphs["gcot_paper"].invoke({"question": "Who?"})
    options = {"model": "gcot_paper", "messages": user("Who?")}
    whole = client.chat.completions.create(**options)
    *_, last = client.chat.completions.create(**options, stream=True)
    for found in (whole, last):
        assert (found.answer, found.confidence) == ("no", expected["confidence"])
        assert found.choices[0].finish_reason == "stop"


def texts(client, question, model):
    chunks = client.chat.completions.create(model=model, messages=user(question), stream=True)
    return [text for chunk in chunks if (text := chunk.choices[0].delta.content)]


def test_text_is_streamed_early_only_where_no_vote_can_change_it(client):
    assert texts(client, "Thanks!", "gcot") == ["You", " are", " welcome", "."]
    assert len(texts(client, "Who?", "gcot_paper")) == 1


def test_a_search_reports_its_progress_in_comments(client):
    create = client.chat.completions.with_streaming_response.create
    with create(model="gcot_paper", messages=user("Who?"), stream=True) as response:
        lines = list(filter(None, response.iter_lines()))
    assert lines[1].startswith(": ")
    assert lines[-1] == "data: [DONE]"


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"max_tokens": 2}, "You are", "length"),
        ({"max_completion_tokens": 1}, "You", "length"),
        ({"stop": " welcome"}, "You are", "stop"),
        ({"stop": [" are w", "x"], "seed": -1}, "You", "stop"),
        ({"n": 1, "presence_penalty": 0, "top_p": 1, "user": "me"}, "You are welcome.", "stop"),
    ],
)
def test_openais_fields(ask, fields, text, reason):
    [choice] = ask(user("Thanks!"), **fields).choices
    assert (choice.message.content, choice.finish_reason) == (text, reason)


def test_a_tool_is_called_and_its_result_is_read(ask):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Help."}]}]
    messages += user("Is it cold in Oslo?")
    [choice] = ask(messages, tools=[WEATHER]).choices
    [call] = choice.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')
    assert (choice.finish_reason, choice.message.content or None) == ("tool_calls", None)
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "-3"}]
    assert ask(messages, tools=[WEATHER]).choices[0].message.content == "It is -3."


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ("auto", "stop"),
        ("none", "stop"),
        ("required", "tool_calls"),
        ({"type": "function", "function": {"name": "weather"}}, "tool_calls"),
    ],
)
def test_tool_choice(ask, choice, reason):
    found = ask(user("Thanks!"), tools=[WEATHER], tool_choice=choice, parallel_tool_calls=False)
    assert found.choices[0].finish_reason == reason


def test_response_format(client, ask):
    found = client.chat.completions.parse(
        model="gcot", messages=user("Where?"), response_format=Place
    )
    assert found.choices[0].message.parsed == Place(city="Rome")
    assert found.fields["/city"]["value"] == "Rome"
    found = ask(user("Where?"), response_format={"type": "json_object"})
    assert found.choices[0].message.content == '{"city": "Rome"}'


def test_a_request_may_set_labels_and_the_number_of_paths(ask):
    found = ask(user("Who?"), extra_body={"labels": ["Maybe", "No"], "k": 2})
    assert found.choices[0].message.content == "No"


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # on the client's own `parsed` field
@pytest.mark.parametrize("streaming", [False, True])
def test_chat_openai(client, streaming):
    def weather(city: str) -> int:
        """Gives the temperature."""
        return {"Oslo": -3}[city]

    options = {"base_url": str(client.base_url), "api_key": KEY, "stream_usage": True}
    model = ChatOpenAI(model="gcot", streaming=streaming, **options)
    reply = model.invoke("Thanks!")  # as many tokens again tell that it is no question
    assert (reply.text, reply.usage_metadata["output_tokens"]) == ("You are welcome.", 6 + 6)
    result = create_agent(model, [weather]).invoke({"messages": user("Is it cold in Oslo?")})
    assert [message.text for message in result["messages"][2:]] == ["-3", "It is -3."]
    assert model.with_structured_output(Place).invoke("Where?") == Place(city="Rome")
