import json

import pytest
from jsonschema import Draft202012Validator

from backtrail.experiments import evaluate, load_task
from backtrail.graphs import create_baseline, create_gcot
from backtrail.llm_backends.templates.chat_format import ChatFormat
from backtrail.llm_backends.templates.tool_formats import ToolFormat
from backtrail.views import show
from support.scripts import Recording

PROPERTIES = {
    "city": {"type": "string"},
    "nights": {"type": "integer"},
    "budget": {"type": "float"},
    "type": {"type": "any"},
    "at": {"type": "tuple", "items": {"type": "float"}},
    "tags": {"type": "array", "items": {"type": "string"}},
    "room": {"type": "dict", "properties": {"size": {"type": "float"}}},
    "guests": {"type": "array", "items": {"type": "dict"}},
}
BOOK = {
    "name": "hotel.book",
    "description": "Books a room.",
    "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]},
}
ACCEPTED = {
    "city": ["New York, NY", "NYC"],
    "nights": [1],
    "budget": ["", 90.0],
    "at": [[1.0, 2.5]],
    "tags": ["", ["Sea view", "quiet"]],
    "room": ["", {"size": [20], "bed": ["King", ""]}],
    "guests": [[{"name": ["Ada"]}, {"name": ["Bo"]}], ""],
}
LEAST = {"city": "NYC", "nights": 1, "at": [1.0, 2.5]}
SYSTEM = {"role": "system", "content": "Be exact."}


def row(id, *earlier):
    turn = [*earlier, {"role": "user", "content": f"Do {id}."}]
    return {"id": id, "question": [turn], "function": [BOOK]}


def write(folder, name, rows, truths=None):
    (folder / name).write_text("\n".join(map(json.dumps, rows)))
    if truths is not None:
        (folder / "possible_answer").mkdir(exist_ok=True)
        answers = [
            {"id": id, "ground_truth": [{"hotel.book": call} for call in calls]}
            for id, calls in truths.items()
        ]
        write(folder / "possible_answer", name, answers)
    return folder / name


def calls(*arguments, name="hotel.book"):
    return json.dumps([{"name": name, "arguments": one} for one in arguments])


@pytest.fixture
def mixed(tmp_path):
    rows = [row("simple_python_0"), row("parallel_1", SYSTEM), row("irrelevance_2")]
    rows.append(row("live_relevance_3-3-0"))
    truths = {"parallel_1": [{"city": ["Rome"]}, {"city": ["Oslo"]}], "simple_python_0": [ACCEPTED]}
    return load_task(write(tmp_path, "mixed.json", rows, truths))


@pytest.mark.parametrize(
    ("change", "score"),
    [
        ({}, 1),
        ({"city": "new york ny"}, 1),
        ({"city": "York"}, 0),
        ({"nights": "1"}, 0),
        ({"nights": 1.0}, 0),
        ({"nights": True}, 0),
        ({"budget": 90}, 1),
        ({"budget": 91}, 0),
        ({"budget": 10**400}, 0),
        ({"type": "x"}, 0),
        ({"unknown": 1}, 0),
        ({"at": [2.5, 1.0]}, 0),
        ({"at": [1, 2.5]}, 0),
        ({"tags": ["sea-view", "Quiet"]}, 1),
        ({"tags": ["quiet"]}, 0),
        ({"room": {"size": 20.0}}, 1),
        ({"room": {"bed": "king", "size": 20}}, 1),
        ({"room": {"bed": "king"}}, 0),
        ({"room": {"size": 20, "floor": 1}}, 0),
        ({"guests": [{"name": "ada"}, {"name": "bo"}]}, 1),
        ({"guests": [{"name": "bo"}, {"name": "ada"}]}, 0),
        ({"guests": ["ada", "bo"]}, 0),
    ],
)
def test_arguments_are_judged_as_bfcl_judges_them(mixed, change, score):
    assert mixed.score(calls(LEAST | change), mixed[0]) == score


@pytest.mark.parametrize(
    ("answer", "scores"),
    [
        (calls(LEAST), [1, 0, 0, 1]),
        (calls(LEAST, LEAST), [0, 0, 0, 1]),
        (calls(LEAST, name="hotel.cancel"), [0, 0, 0, 1]),
        (calls({"city": "NYC"}), [0, 0, 0, 1]),
        (calls({"city": "Oslo"}, {"city": "Rome"}), [0, 1, 0, 1]),
        (calls({"city": "Oslo"}, {"city": "Oslo"}), [0, 0, 0, 1]),
        *((reply, [0, 0, 1, 0]) for reply in ("I cannot.", "[]", "[1, 2]", "7")),
        pytest.param("[" * 100_000, [0, 0, 1, 0], id="deep"),
    ],
)
def test_each_category_wants_its_own_calls(mixed, answer, scores):
    assert [mixed.score(answer, example) for example in mixed] == scores


def test_gold_answers_score_1_and_fit_the_converted_schema(mixed):
    assert [mixed.score(example.answers[0], example) for example in mixed[:3]] == [1, 1, 1]
    [tool], [gold] = mixed[0].settings["tools"], json.loads(mixed[0].answers[0])
    schema = tool["function"]["parameters"]
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(gold["arguments"])
    assert gold["arguments"]["room"] == {"size": 20, "bed": "King"}
    assert schema["properties"]["at"] == {"type": "array", "items": {"type": "number"}}


def test_a_folder_joins_its_categories_and_names_those_left_out(tmp_path, caplog):
    write(tmp_path, "BFCL_v4_irrelevance.json", [row("irrelevance_0")])
    write(tmp_path, "BFCL_v4_multiple.json", [row("multiple_0")], {"multiple_0": [ACCEPTED]})
    write(tmp_path, "BFCL_v4_multi_turn_base.json", [row("multi_turn_base_0")])
    assert [e.question for e in load_task(tmp_path)] == ["Do irrelevance_0.", "Do multiple_0."]
    assert "BFCL_v4_multi_turn_base.json is left out" in caplog.text
    with pytest.raises(ValueError, match="takes no shots"):
        load_task(tmp_path, shots=1)


@pytest.mark.parametrize(
    ("given", "truths", "cause"),
    [
        (row("multiple_0"), None, r"possible_answer.b\.json, which is missing"),
        (row("multiple_0"), {"multiple_1": []}, "has no such id"),
        ({"id": "multi_turn_base_0", "question": [[SYSTEM]]}, None, "base_0.*multi-turn"),
        (row("mine_0") | {"question": [[SYSTEM], [SYSTEM]]}, None, "mine_0.*multi-turn"),
        (row("simple_java_0"), None, "Java"),
        (row("irrelevance_0") | {"function": [{}]}, None, "not in BFCL's layout"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, given, truths, cause):
    with pytest.raises(ValueError, match=cause):
        load_task(write(tmp_path, "b.json", [given], truths))


def test_evaluate_asks_each_question_with_its_own_tools_and_system_message(tmp_path):
    other = row("irrelevance_1", SYSTEM) | {"function": [BOOK | {"name": "hotel.rate"}]}
    path = write(
        tmp_path, "b.json", [row("multiple_0"), other], {"multiple_0": [{"city": ["Rome"]}]}
    )
    script = {"[hotel.book]": '<call>hotel.book {"city": "Rome"}</call>', "[hotel.rate]": "Sorry."}
    backend = Recording(script)
    tokenizer = backend.load_tokenizer()
    form = ToolFormat(
        opening="<call>", before_arguments=" ", closing="</call>", between=None, markers=("<call>",)
    )
    tokenizer.chat_format = ChatFormat(tool_calls=form)
    tokenizer.encode_chat = lambda turns, tools=(), **_: tokenizer.encode(
        "".join(turn["content"] for turn in turns)
        + "".join(f"[{tool['function']['name']}]" for tool in tools)
    )
    results = evaluate([create_baseline(backend, "greedy"), create_gcot(backend)], path)
    table = results.to_pandas()
    assert list(table.answer) == [calls({"city": "Rome"}), "Sorry."] * 2
    assert list(table.score) == [1] * 4
    assert {"Do multiple_0.[hotel.book]", "Be exact.Do irrelevance_1.[hotel.rate]"} <= {
        *backend.contexts
    }
    assert show(results)._body.count("<details>") == 4
