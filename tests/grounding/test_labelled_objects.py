import json
from pathlib import Path

import pandas as pd
import pytest

from backtrail.experiments import load_task
from backtrail.experiments.field_scores import fields, is_same
from backtrail.graphs import create_gcot, create_recroll
from backtrail.llm_backends import ScriptedBackend
from backtrail.views import show
from support.selecting import BILLS, bills, results_by_field, selector_by_field

SAMPLE = Path(__file__).parents[1] / "samples" / "selector-2.json"


@pytest.mark.parametrize(
    ("found", "gold", "is_right"),
    [
        ("Mr. D.I.Y (M)", "MR D.I.Y. (M)", True),
        ("RM 60.30", "60.30", True),
        (60.3, "$60.30", True),
        ("1.190,00", 1190, True),
        ("2018-03-30", "30 MAR 2018", True),
        ("18-11-18 13:58", "18-11-18", True),
        (None, None, True),
        ("true", True, True),
        ("12 USD", "12", True),
        ("RM39.00", "39.00", True),
        ("2024-03-04", "2024-03-04 00:00:00", True),
        ("27,JALAN 13 81100 X", "27, JALAN 13, 81100 X.", True),
        ("-5", "5", False),
        ("A+", "A-", False),
        ("C++", "C#", False),
        ("<5", ">5", False),
        ("$5", "€5", False),
        ("1/2", "12", False),
        ("007", "7", False),
        ("2024-1-11", "2024-11-1", False),
        ("6030", "60.30", False),
        ("-5.00", "5.00", False),
        ("5.5 kg", "5.5 g", False),
        ("1234", "AB1234", False),
        ("05/03/2018", "03/05/2018", False),
        ("N/A", None, False),
    ],
)
def test_when_a_value_is_right(found, gold, is_right):
    assert is_same(found, gold) == is_right


def test_an_object_scores_its_share_of_right_values():
    gold = ['{"a": "x", "list": [1, 2]}']
    assert fields('{"a": "X", "list": [1, 3], "unlabelled": 0}', gold) == 2 / 3
    assert fields('{"a": "x", "list": [1, 2, 3]}', gold) == 3 / 4
    assert fields("no JSON", ['{"a": null}']) == 0
    assert [fields(f'{{"l": {items}}}', ['{"l": []}']) for items in ("[]", '["x"]')] == [1, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"id": 7, "text": "Doc", "shop": "Ash", "total": "2.50"}'),
        ("a.json", '[{"document": "Doc", "answer": {"shop": "Ash", "total": "2.50"}}]'),
        ("a.jsonl", '{"question": "Doc", "expected": {"shop": "Ash", "total": "2.50"}}'),
        ("a.csv", "My bills\nFile;Text;shop;total\na.txt;Doc;Ash;2.50\n"),
    ],
)
def test_labelled_documents_are_read(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    [example] = task = load_task(tmp_path / name)
    assert (task.metric, example.question) == ("fields", "Doc")
    assert json.loads(example.answers[0]) == {"shop": "Ash", "total": "2.50"}


def test_a_field_may_be_named_like_an_answer():
    rows = [{"text": "Doc", "reference": "A1", "tenant": "Ann"}]
    assert json.loads(load_task(rows)[0].answers[0]) == {"reference": "A1", "tenant": "Ann"}
    assert load_task(rows, question_column="text")[0].answers == ["A1"]
    nested = [{"text": "Doc", "origin": "scan", "answer": {"n": 1}}]
    assert load_task(nested)[0].answers == ['{"n": 1}']


def test_an_option_named_text_makes_no_header(tmp_path):
    (tmp_path / "a.csv").write_text("Which is read?,text,image,sound,video,A\n")
    assert load_task(tmp_path / "a.csv")[0].question.startswith("Which is read?")


def test_the_schema_is_inferred_from_the_labels():
    rows = pd.DataFrame([{"text": "A", "n": 1.5, "tags": ["x"]}, {"text": "B", "tags": []}])
    assert load_task(rows)._settings["response_schema"]["properties"] == {
        "n": {"type": ["null", "number"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    }
    with pytest.raises(ValueError, match="index 1: the answer must be an object"):
        load_task([{"text": "A", "answer": {"n": 1}}, {"text": "B", "answer": "1"}])


def test_a_run_is_scored_by_field():
    results = results_by_field()
    assert results.by_field()["gcot"].to_dict() == {"/shop": 1, "/total": pytest.approx(1 / 3)}
    assert results.summary().score["gcot"] == pytest.approx(2 / 3)
    assert "/total" in show(results)._repr_html_()


def test_a_selector_learns_the_word_before_a_value_and_stores_no_text():
    selector = selector_by_field()
    assert (selector.report.default, selector.report.score) == (pytest.approx(2 / 3), 1)
    assert "due" not in selector.model_dump_json()
    with pytest.raises(ValueError, match="selector for fields"):
        results_by_field().rescore("gcot", selector=selector)


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_stored_selector_chooses_values_and_gives_each_a_probability(create):
    graph = create(ScriptedBackend(BILLS), selector=SAMPLE)
    context = load_task(bills(1))._settings
    for text, total in [("Ash\npaid 11\ndue 22", "22"), ("Ash\ndue 11\npaid 22", "11")]:
        result = graph.invoke({"question": text}, context={**context, "min_probability": 0.8})
        shop, amount = (field["probability"] for field in result["fields"].values())
        assert (result["parsed"]["total"], result["abstained"]) == (total, False)
        assert result["probability"] == pytest.approx(shop * amount)
    assert graph.invoke({"question": text}, context={**context, "min_probability": 1})["abstained"]
