"""Where real errors point."""

import ast
import json
import random
import sqlite3
import subprocess
import sys
import traceback

import jsonschema
import pytest
from pydantic import BaseModel, Field, ValidationError

from backtrail.nodes.formats.error_location import spans_pointed_at


def pointed(message, answer, text=None):
    text = text or f"Here is total, from order_date:\n```\n{answer}\n```\nIt sums."
    return [text[start:end] for start, end in spans_pointed_at(message, text, answer)]


def caught(work, *arguments):
    try:
        work(*arguments)
    except Exception as error:
        return error
    raise AssertionError("It did not fail.")


def whole(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT order_date FROM orders ORDER BY order_date", ["order_date"] * 2),
        ("SELECT day, o.order FROM orders o", ["order"]),
        ("SELECT o.total, o.days FROM orders o", ["o.days"]),
        ("SELECT day FROM sale", ["sale"]),
        ("SELECT year(day) FROM orders", ["year"]),
        ("SELECT day FROM orders WHERE SUM(total) > 1", ["SUM"]),
    ],
)
def test_sqlites_errors(query, expected):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE orders (day, total)")
    error = caught(database.execute, query)
    database.close()
    assert pointed(str(error), query) == pointed(whole(error), query) == expected


CODE = "def mean(xs):\n    total = sum(xs)\n    return total / len(xs) + ofset"


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ("mean([1])", ["ofset"]),
        ("mean([])", ["    return total / len(xs) + ofset"]),
        ("mean(3)", ["    total = sum(xs)"]),
        ("assert mean is None", []),
    ],
)
def test_a_traceback_without_source_lines(test, expected):
    names = {}
    exec(CODE, names)
    assert pointed(whole(caught(exec, test, names)), CODE) == expected


def test_a_traceback_shows_its_line_though_the_checker_put_code_before_it(tmp_path):
    (script := tmp_path / "run.py").write_text(f"import math\n\n\n{CODE}\nmean([])\n")
    errors = subprocess.run([sys.executable, "-S", script], capture_output=True, text=True).stderr
    assert pointed(errors, CODE) == ["total / len(xs)"]


def test_a_syntax_errors_offset():
    code = "x = 1\nif x > 0 then:\n    pass"
    error = caught(ast.parse, code)
    assert pointed(whole(error), code) == pointed(repr(error), code) == ["then"]
    assert pointed(str(error), code) == ["if x > 0 then:"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Line 2 is too slow.", ["    total = sum(xs)"]),
        ("main.py:2:13: E999 no", ["sum"]),
        ("ERROR: no\nLINE 2: total = sum(xs)\n                ^", ["sum"]),
        ('Do not use "sum(xs)".', ["sum(xs)"]),
        ("Wrong result: mean([1, 2]) is not 3 for the total in line 99.", []),
        ("", []),
    ],
)
def test_a_verifiers_own_words(message, expected):
    assert pointed(message, CODE) == expected


def test_an_indented_block():
    assert pointed("line 2", "a = 1\nb = 2", "1. So:\n  ```\n  a = 1\n  b = 2\n  ```") == ["b = 2"]


class Item(BaseModel):
    type: str
    price: int = Field(lt=10)


class Order(BaseModel):
    price: int
    items: list[Item]


ORDER = {"price": 50, "items": [{"type": "a", "price": 5}, {"type": "tea", "price": 45}]}


def test_a_field_in_any_notation():
    text, error = json.dumps(ORDER), caught(Order.model_validate, ORDER)
    assert isinstance(error, ValidationError)
    by_schema = caught(jsonschema.validate, ORDER, Order.model_json_schema())
    for message in [
        *(str(error), whole(error), str(error.errors()), str(by_schema)),
        *("/items/1/price is too high", "$.items[1].price", "45 is too high"),
    ]:
        assert pointed(message, text, text) == ["45"], message
    assert pointed("/price is not the sum", text, text) == ["50"]
    assert pointed("We have no 'tea'.", text, text) == ['"tea"']
    assert pointed("No.", text, text) == []


@pytest.mark.parametrize(
    "spell",
    [
        lambda calls: "".join(f"<tool_call>\n{json.dumps(c)}\n</tool_call>" for c in calls),
        lambda calls: f"[TOOL_CALLS]{json.dumps(calls)}",
    ],
)
def test_a_calls_argument(spell):
    calls = [{"name": "sky", "arguments": {"city": city}} for city in ("Oslo", "Rom")]
    for message in ("/1/args/city is unknown", "/1/arguments/city", "Unknown city: Rom"):
        assert pointed(message, json.dumps(calls), spell(calls)) == ['"Rom"']


def test_any_message_points_inside_the_text():
    parts = [*"\"'`^~/:.,[]{}() \n\\", "line ", "2", "0", "xs", "price", "    ", 'File "a", line 1']
    for rng in map(random.Random, range(300)):
        message = "".join(rng.choices(parts, k=12))
        answer = rng.choice([CODE, json.dumps(ORDER), "", "".join(rng.choices(parts, k=9))])
        text = rng.choice([answer, f"So:\n{answer}", "other"])
        for start, end in spans_pointed_at(message, text, answer):
            assert 0 <= start <= end <= len(text), (message, text, answer)


@pytest.mark.parametrize(
    ("message", "text", "answer", "part"),
    [
        ("no such column: order date", "SELECT [order date]", None, "order date"),
        ("不要用“先生”", "你好先生", None, "先生"),
        ("/a", 'See [the docs]. {"a": 1}', '{"a": 1}', "1"),
    ],
)
def test_names_with_spaces_other_scripts_and_brackets_among_words(message, text, answer, part):
    assert [text[slice(*span)] for span in spans_pointed_at(message, text, answer or text)] == [
        part
    ]


@pytest.mark.timeout(20)
@pytest.mark.parametrize("unit", ["1", "a1", "“"])
def test_a_message_of_one_long_run_points_nowhere(unit):
    for _ in range(20):  # each took seconds when a pattern was quadratic
        assert spans_pointed_at(unit * 3900, "print(x)", "print(x)") == []
