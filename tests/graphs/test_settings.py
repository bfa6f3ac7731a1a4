from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.llm_backends import ScriptedBackend
from support.scripts import VALLEY, Recording, Vectors, both_ways

QUESTION = {"question": "Who?"}


@both_ways
@pytest.mark.parametrize("context", [{"k": 3}, GCoTSettings(k=3)])
def test_context_changes_only_what_it_names(call, context):
    settings = GCoTSettings.paper(k=1, delta=0, max_new_tokens=3)
    graph = create_gcot(ScriptedBackend(VALLEY), settings, embeddings=Vectors())
    paths = call(graph, QUESTION, context=context)["paths"]
    assert [path["text"] for path in paths] == [" Von Miller plays", " No", " Maybe"]
    assert len(call(graph, QUESTION)["paths"]) == 1
    assert graph.settings == settings


@both_ways
def test_context_can_restore_a_default_inside_the_subgraph(call):
    settings = GCoTSettings(k=1, backtracking="valley", delta=0)
    graph = create_gcot(ScriptedBackend(VALLEY), settings, embeddings=Vectors())
    assert len(call(graph, QUESTION, context={"delta": 0.2})["paths"]) == 2


def test_context_in_recroll(recroll):
    rounds = recroll().invoke(QUESTION, context={"max_rounds": 2})["rounds"]
    assert [played["summary"] for played in rounds] == ["tried abc", "tried de"]


@pytest.mark.parametrize(
    "context", [{"kk": 1}, {"max_new_tokens": 0}, {"reply": "poem"}, {"stop": [""]}]
)
def test_a_bad_setting_is_named(create, context):
    with pytest.raises(ValueError, match=next(iter(context))):
        create().invoke(QUESTION, context=context)


@pytest.mark.parametrize(
    ("settings_class", "name", "value"),
    [
        (GCoTSettings, "k", 0),
        (GCoTSettings, "tau", 1.1),
        (GCoTSettings, "delta", float("nan")),
        (RecRollSettings, "summary_template", "nothing to fill in"),
        (RecRollSettings, "temperature", -1),
        (RecRollSettings, "max_depth", 0),
    ],
)
def test_bounds(settings_class, name, value):
    with pytest.raises(ValueError, match=name):
        settings_class.paper(**{name: value})


def test_the_published_values():
    gcot, recroll = GCoTSettings.paper(), RecRollSettings.paper()
    assert (gcot.k, gcot.k_backtrack, gcot.delta, gcot.tau) == (10, 2, 0.2, 0.8)
    assert (recroll.max_rounds, recroll.temperature) == (8, 0.6)


def test_every_setting_is_described_in_the_context_schema(create):
    graph = create()
    fields = graph.get_context_jsonschema()["properties"]
    assert fields.keys() == type(graph.settings).model_fields.keys()
    budget = "k" if graph.name == "gcot" else "max_rounds"
    assert list(fields)[:3] == [budget, "max_new_tokens", "answer_format"]
    assert all(field["description"] for field in fields.values())


def test_arguments_of_the_wrong_kind(gcot):
    backend = ScriptedBackend({})
    with pytest.raises(TypeError, match="backend must be"):
        create_gcot("some/model")
    with pytest.raises(TypeError, match="must be a GCoTSettings"):
        create_gcot(backend, RecRollSettings())
    with pytest.raises(TypeError, match="embeddings must be"):
        create_gcot(backend, embeddings="some/model")
    with pytest.raises(TypeError, match="traceback must be a function"):
        create_recroll(backend, traceback=3)
    with pytest.raises(TypeError, match="context must be"):
        gcot().invoke(QUESTION, context=RecRollSettings())


@pytest.mark.parametrize(("own", "limit"), [({}, 300), ({"max_new_tokens": 20}, 20)])
def test_a_generate_graph_inherits_what_it_leaves_unset(own, limit):
    backend = Recording({"": "a"})
    search = create_baseline(backend, "greedy", GCoTSettings(**own))
    context = {"max_rounds": 1, "max_new_tokens": 300, "answer_template": "|so"}
    result = create_recroll(backend, generate=search).invoke({"question": "?"}, context=context)
    assert result["reasoning"] == "a" * limit
    assert any(text.endswith("|so") for text in backend.contexts)


def test_no_context_turns_a_baseline_into_another_method():
    context = {"k": 3, "backtracking": "valley"}
    for method, paths in [("greedy", 1), ("cot_decoding", 3)]:
        graph = create_baseline(Recording(VALLEY), method)
        assert len(graph.invoke({"question": "Who?"}, context=context)["paths"]) == paths


@both_ways
@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("passage", "Did you mean 'passages'"),
        ("Passages", "Did you mean 'passages'"),
        ("pasages", "Did you mean 'passages'"),
        ("labels", "labels is a setting"),
        ("system_prompt", "system_prompt is a setting"),
    ],
)
def test_an_input_that_would_be_ignored_is_refused(create, call, key, cause):
    with pytest.raises(TypeError, match=cause):
        call(create(), {**QUESTION, key: ["a", "b"]})


@both_ways
def test_a_rows_and_a_parents_other_keys_are_left_alone(create, call):
    class State(TypedDict):
        question: str
        passage: str
        labels: list
        answer: str

    answer = create().invoke(QUESTION)["answer"]
    assert call(create(), {**QUESTION, "id": 7, "packages": 2})["answer"] == answer
    parent = StateGraph(State).add_node("think", create()).add_edge(START, "think").compile()
    assert call(parent, {**QUESTION, "passage": "a", "labels": ["b"]})["answer"] == answer


def test_a_setting_or_a_question_in_the_wrong_place(create):
    with pytest.raises(TypeError, match="seed is a setting"):
        create().invoke(QUESTION, seed=1)
    with pytest.raises(TypeError, match="seed is a setting"):
        create().invoke(QUESTION, {"seed": 1})
    with pytest.raises(TypeError, match="must be a dict"):
        create().invoke("Who?")
