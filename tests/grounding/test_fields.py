import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.adapters import ChatReasoner
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes.voting.candidate import winner_of
from backtrail.views import show
from support.models import tiny_model, tiny_tokenizer
from support.scripts import Recording, both_ways, says
from support.tools import calling_model, tool

STRING = {"type": "string"}
each_method = pytest.mark.parametrize(
    "create",
    [create_gcot, create_recroll, lambda b: create_recroll(b, generate=create_gcot(b))],
)
# The model prefers a slip of the pen to the street that it was given.
SLIP = {
    '"street": "': "Haupt",
    '"Haupt': {"strön": 0.7, "str": 0.3},
    **says("Hauptströn", " 5", '"'),
    **says("Hauptstr", ".", " 5", '"'),
}
ADDRESS = {"question": "I live at Hauptstr. 5 now."}


def asking_for(**properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"response_schema": schema}


def greedy(backend):
    return create_baseline(backend, "greedy")


# It also tends to start a street late.
LATE = {
    '"at": "': {"Elm": 0.6, "Unit": 0.2},
    'The at is "': {"Elm": 0.6, "Unit": 0.2},
    **says('"Elm', " Road", ",", " Ashby", '"'),
    **says('"Unit', " 7", ",", " Elm", " Road", ",", " Ashby", '"'),
}
UNIT = {"question": "Unit 7, Elm Road, Ashby\nThanks"}


@both_ways
@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_value_that_starts_late_is_begun_earlier(create, call):
    result = call(create(Recording(LATE)), UNIT, context=asking_for(at=STRING))
    field, whole = result["fields"]["/at"], "Unit 7, Elm Road, Ashby"
    assert result["parsed"] == json.loads(result["reasoning"]) == {"at": whole}
    assert (field["value"], field["source"]) == (whole, whole)
    assert field["alternatives"][0]["value"] == "Elm Road, Ashby"
    assert result["confidence"] <= field["confidence"] < result["vote_share"]


def test_a_first_token_of_several_characters_starts_a_span_in_a_script_without_spaces():
    script = {
        '"x": "': {"上海": 0.97, "北京": 0.03},
        'The x is "': "北京",
        "上海": '"',
        "北京": '"',
    }
    graph = create_gcot(Recording(script))
    field = graph.invoke({"question": "从上海到北京"}, context=asking_for(x=STRING))["fields"]["/x"]
    assert {field["value"], field["alternatives"][0]["value"]} == {"上海", "北京"}


def test_a_number_too_long_to_read_is_no_candidate():
    graph = create_gcot(Recording(says('"x": ', "1", "}")))
    result = graph.invoke({"question": f"1,2,{'1' * 60}"}, context=asking_for(x={"type": "number"}))
    assert result["parsed"] == {"x": 1}


@each_method
@pytest.mark.parametrize(
    ("question", "schema", "own", "copied"),
    [
        ("Translate: Musik", STRING, "Music", "Musik"),
        ("The past of begin", STRING, "began", "begin"),
        ("Fix: definately", STRING, "definitely", "definately"),
        ("snake_case of userLogin", STRING, "user_login", "userLogin"),
        ("The day after 2025-06-10", STRING, "2025-06-11", "2025-06-10"),
        ("Ren\\u00e9 Falk", STRING, "René Falk", "Falk"),
        ("It fell by 6", {"type": "number"}, -6, 6),
        ("It is \u221212 °C", {"type": "number"}, -12, 12),
        ("Total: 7,320.50", {"type": "number"}, 7320.5, 7),
        ("32\u202f000 seats", {"type": "number"}, 32000, 32),
    ],
)
def test_a_value_that_the_model_changed_stands(create, question, schema, own, copied):
    """The model nearly copies the input, and asked in words it would."""
    quote, end = ('"', '"') if schema is STRING else ("", "}")
    script = {
        f'"x": {quote}': {str(own): 0.55, str(copied): 0.45},
        f"The x is {quote}": str(copied),
    }
    script |= {f"{lead}{value}": end for value in (own, copied) for lead in ('"', '": ', "is ")}
    result = create(Recording(script)).invoke({"question": question}, context=asking_for(x=schema))
    assert result["parsed"] == {"x": own}


def test_a_date_that_the_model_guessed_at_gives_way_to_one_in_the_text():
    guesses = {f"202{n}-03-18": 0.2 for n in range(4)} | {"18/03/18": 0.1}
    script = {'"x": "': guesses, 'The x is "': "18/03/18", "18": '"'}
    graph = create_gcot(Recording(script))
    result = graph.invoke({"question": "Paid 18/03/18"}, context=asking_for(x=STRING))
    assert result["parsed"] == {"x": "18/03/18"}


def test_a_field_never_takes_the_text_of_the_request():
    words = ["Enrol", " me", " in", " the", " pottery", " class"]
    script = {'"x": "': {"pottery": 0.55, "Enrol": 0.45}, 'The x is "': "Enrol", '"pottery': '"'}
    graph = create_gcot(Recording(script | says('"Enrol', *words[1:], '"')))
    result = graph.invoke({"question": "".join(words)}, context=asking_for(x=STRING))
    assert result["parsed"] == {"x": "pottery"}


@pytest.mark.parametrize(("end", "value"), [("?", "Oak"), (".", "Brisk")])
def test_a_question_of_ours_does_not_overrule_the_answer_to_the_users_own(end, value):
    script = {'"x": "': {"Oak": 0.7, "Brisk": 0.3}, 'The x is "': "Brisk", "Oak": '"', "Brisk": '"'}
    given = {"question": f"Brisk or Oak{end}"}
    result = create_gcot(Recording(script)).invoke(given, context=asking_for(x=STRING))
    assert result["parsed"] == {"x": value}


def test_no_span_is_taken_from_the_settings_own_prompts():
    context = asking_for(at=STRING) | {"system_prompt": UNIT["question"]}
    field = create_gcot(Recording(LATE)).invoke({"question": "Where?"}, context=context)["fields"]
    assert field["/at"]["value"] == field["/at"]["source"] == "Elm Road, Ashby"


def test_without_grounding_a_field_has_its_own_probability():
    for graph, context in [(greedy, {}), (create_gcot, {"grounding": "off"})]:
        result = graph(Recording(SLIP)).invoke(ADDRESS, context=asking_for(street=STRING) | context)
        field = result["fields"]["/street"]
        assert (field["value"], field["source"]) == ("Hauptströn 5", None)
        assert winner_of(result).record["evidence"]["fields"]["/street"]["confidence"] == 0.7
    assert GCoTSettings.paper().grounding == "off"


def test_a_verifier_can_still_choose_the_models_own_value():
    for graph in (
        create_gcot(Recording(LATE), verifier=lambda _, path: "Unit" not in path["answer"]),
        create_recroll(Recording(LATE), verifier=lambda attempt: "Unit" not in attempt.answer),
    ):
        result = graph.invoke(UNIT, context=asking_for(at=STRING))
        assert result["fields"]["/at"]["value"] == result["parsed"]["at"] == "Elm Road, Ashby"


@pytest.mark.parametrize(
    ("schema", "tokens", "value", "source"),
    [
        (STRING, ['"', "2024-03-05", '"'], "2024-03-05", "5 March 2024"),
        (STRING, ['"', "2024-03-06", '"'], "2024-03-06", None),
        ({"type": "number"}, ["30", "}"], 30, None),
        (
            STRING,
            ['"', "Thank you for the two orders of yours", '"'],
            "Thank you for the two orders of yours",
            None,
        ),
    ],
)
def test_converted_and_composed_values_stand(schema, tokens, value, source):
    backend = Recording(says('"x": ', *tokens))
    given = {"question": "10 and 20, on 5 March 2024"}
    field = create_gcot(backend).invoke(given, context=asking_for(x=schema))["fields"]["/x"]
    assert (field["value"], field["source"]) == (value, source)
    assert field["confidence"] > 0.6


@pytest.mark.parametrize("create", [create_gcot, create_recroll, greedy])
def test_x_quote_requires_a_quotation(create):
    quoted = {"anyOf": [STRING, {"type": "null"}], "x-quote": True}
    graph = create(Recording(SLIP))
    assert (
        graph.invoke(ADDRESS, context=asking_for(street=quoted))["parsed"]["street"]
        == "Hauptstr. 5"
    )
    with pytest.raises(ValueError, match=r"/street, 'Hauptströn 5' is no quotation"):
        graph.invoke({"question": "?"}, context=asking_for(street=quoted))
    with pytest.raises(ValueError, match="x-quote is 'yes'"):
        graph.invoke(ADDRESS, context=asking_for(street={"x-quote": "yes"}))


@pytest.mark.parametrize(
    ("more", "value"), [({}, "2024/03/06"), ({"format": "date"}, "2024-03-05")]
)
def test_a_quotation_must_have_the_schemas_format(more, value):
    guesses = {"2024-03-05": 0.24, "2024/03/06": 0.1} | {f"202{n}-03-05": 0.22 for n in range(3)}
    script = {'"x": "': guesses, 'The x is "': "2024/03/06", "05": '"', "06": '"'}
    graph = create_gcot(Recording(script))
    result = graph.invoke({"question": "On 2024/03/06"}, context=asking_for(x=STRING | more))
    assert result["parsed"] == {"x": value}


def test_an_empty_string_does_not_win_by_being_short():
    script = {'"x": "': {"a": 0.6, '"': 0.4}, '"a': {"b": 0.5, "c": 0.4}, "ab": '"', "ac": '"'}
    result = create_gcot(Recording(script)).invoke(ADDRESS, context=asking_for(x=STRING))
    assert result["parsed"] == {"x": "ab"}


def test_x_quote_false_keeps_what_the_model_wrote():
    context = asking_for(at=STRING | {"x-quote": False})
    result = create_gcot(Recording(LATE)).invoke(UNIT, context=context)
    assert result["parsed"] == {"at": "Elm Road, Ashby"}


def test_a_required_quotation_that_is_absent_is_null():
    context = asking_for(street={"type": ["string", "null"], "x-quote": True})
    result = create_gcot(Recording(SLIP)).invoke({"question": "Hello, Hans"}, context=context)
    assert result["parsed"] == {"street": None}


@pytest.mark.parametrize(
    ("name", "schema", "value", "is_asked"),
    [
        ("calendar_id", {"default": "primary"}, "primary", False),
        ("calendar_id", {"description": "Such as primary"}, "primary", False),
        ("amount", {}, "20000", False),
        ("file", {}, "report_2024.txt", False),
        ("project_id", {}, "bird_survey_001", False),
        ("orderId", {}, "ORD-77", False),
        ("orderId", {}, "ORD-78", True),
        ("order_id", {}, "unknown", True),
        ("order_number", {}, "12345", True),
    ],
)
def test_which_arguments_are_asked_for(name, schema, value, is_asked):
    script = {"A:": {"<tool_call>": 0.99, "Which?": 0.01}, **says(f'"{name}": "', value, '"')}
    context = {"tools": [tool("act", **{name: STRING | schema})]}
    result = create_gcot(calling_model(script)).invoke(
        {"messages": "Do 77, the Bird Survey."}, context=context
    )
    assert (result["answer"] == "Which?") == is_asked


def test_the_cost_grows_with_the_fields_and_not_their_combinations():
    def requests(count):
        backend = Recording({'": "': {"a": 0.5, "b": 0.4}, '"a': '"', '"b': '"'})
        fields = {f"f{index}": STRING for index in range(count)}
        result = create_gcot(backend).invoke({"question": "a or b"}, context=asking_for(**fields))
        assert all(field["alternatives"][0]["value"] == "b" for field in result["fields"].values())
        return len(backend.requests)

    assert requests(20) - requests(10) == 2 * (requests(10) - requests(5))


def mailing(to, body="Hi"):
    script = {
        "A:": {"<tool_call>": 0.99, "Done": 0.01},
        **says('"to": "', to, '"'),
        '"body": "': {body: 0.3},
        f'"{body}': '"',
        "question.)A:": {"<tool_call>": 0.9, "Which address?": 0.1},
    }
    return calling_model(script), {"tools": [tool("mail", to=STRING, body=STRING)]}


HISTORY = [
    ("user", "Mail Ann."),
    {"role": "assistant", "content": "", "tool_calls": [{"name": "find", "args": {}, "id": "1"}]},
]


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_made_up_address_is_asked_for_and_one_from_a_tool_is_used(create):
    backend, context = mailing("ann@x.org")
    backend.load_tokenizer().encode_chat = lambda turns, **_: backend.load_tokenizer().encode(
        "\n".join(turn["content"] for turn in turns) + "A:"
    )

    def turn(found, **more):
        messages = [*HISTORY, {"role": "tool", "content": found, "tool_call_id": "1"}]
        return create(backend).invoke({"messages": messages}, context=context | more)

    known, unknown = turn('{"email": "ann@x.org"}'), turn("{}")
    assert known["fields"]["/0/args/to"]["source"] == "ann@x.org"
    assert (unknown["tool_calls"], unknown["answer"]) == ([], "Which address?")
    forced = turn("{}", tool_choice="required")["fields"]["/0/args/to"]
    assert (forced["source"], forced["confidence"] < 0.25) == (None, True)
    assert turn("{}", grounding="off")["tool_calls"]


def test_a_name_does_not_stand_in_for_an_invented_address():
    script = {'"to": "': {"ann@x.org": 0.5, "Ann": 0.4}, "ann@x.org": '"', '"Ann': '"'}
    context = {"tools": [tool("mail", to=STRING)], "tool_choice": "required"}
    result = create_gcot(calling_model(script)).invoke({"messages": "Mail Ann."}, context=context)
    assert result["tool_calls"][0]["args"] == {"to": "ann@x.org"}
    assert result["confidence"] < 0.2


def test_a_composed_argument_does_not_sink_the_call():
    words = [" word"] * 12
    script = {'"body": "' + "".join(words[:n]): {words[n]: 0.5, " x": 0.25} for n in range(12)}
    backend = calling_model({"A:": "<tool_call>", **script, "".join(words): '"'})
    context = {"tools": [tool("note", body=STRING)], "tool_choice": "required"}
    assert create_gcot(backend).invoke({"messages": "Note."}, context=context)["vote_share"] > 0.6


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_reply_names_the_numbers_that_it_made_up(create):
    model = ChatReasoner(graph=create(Recording(says("A:", " It is $25."))), answer_format="text")
    made_up, told = (model.invoke(q).response_metadata for q in ("Price?", "Is it 25.00?"))
    assert (made_up["unsupported"], made_up["vote_share"]) == (["25"], 0.5)
    assert (told["unsupported"], told["vote_share"]) == ([], 1)


def test_fields_reach_the_metadata_and_the_picture_as_text():
    backend, given = Recording(says('"x": "', "<b>", '"')), {"messages": "Say <b> now"}
    result = create_gcot(backend).invoke(given, context=asking_for(x=STRING))
    assert result["messages"][-1].response_metadata["fields"] == result["fields"]
    page = show(result)._repr_html_()
    assert ">&lt;b&gt;</mark>" in page
    assert "&#34;&lt;b&gt;&#34;" in page


RANDOM = TransformersBackend.from_model(tiny_model(), tiny_tokenizer())


@settings(max_examples=15)
@given(st.lists(st.text('ab Z,.1"\\\né中', min_size=1, max_size=25), min_size=1, max_size=2))
def test_on_a_random_model_every_source_and_quote_is_in_its_text(passages):
    short = {"type": "string", "maxLength": 4}
    context = asking_for(
        a=short, n={"type": "integer", "minimum": 0, "maximum": 99}, q=short | {"x-quote": True}
    )
    result = create_gcot(RANDOM).invoke(
        {"question": "Go on", "passages": passages}, context=context
    )
    texts = [*passages, "Go on"]
    assert any(result["parsed"]["q"] in text for text in texts)
    for pointer, field in result["fields"].items():
        assert field["value"] == result["parsed"][pointer[1:]]
        if field["source"] is not None:
            text = "Go on" if field["message"] == 0 else passages[field["passage"]]
            assert text[field["start"] : field["end"]] == field["source"]
        shares = [field["confidence"], *(one["confidence"] for one in field["alternatives"])]
        assert 0 <= math.fsum(shares) <= 1 + 1e-6
    assert all(one["quote"] in passages[one["passage"]] for one in result["citations"])
