"""`execute=`: both methods vote on what code returns."""

import asyncio
import json
import runpy
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.nodes.shared.execution import holds_nothing
from backtrail.nodes.text.words import request_in, stems_of_names
from backtrail.views import show
from support.scripts import Recording, ainvoke, thread

ASKED = {"question": "Call f, g or h."}  # a name that the prompt lacks would be mere wording
LEEDS = {"question": "Who ordered from Leeds?"}
ORDERS = """CREATE TABLE orders (who, address); CREATE TABLE people (who, city);
INSERT INTO orders VALUES ('Ben', '9 Mill Lane'), ('Ada', '4 Via Po');
INSERT INTO people VALUES ('Ben', 'Leeds'), ('Ada', 'Rome');"""
JOIN = " NATURAL JOIN people"
EXAMPLE = Path(__file__).parents[2] / "examples/ask_database.py"


@pytest.fixture(params=[create_gcot, create_recroll], ids=["gcot", "recroll"])
def create(request):
    return lambda script, execute, **more: request.param(Recording(script), execute=execute, **more)


def tried(result):
    return [one["answer"] for one in result.get("paths") or result["rounds"]]


def one_of(**chances):
    return {"A:": chances}


def returning(**results):
    return lambda question, code: results[code]


def run_query(question, query):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(ORDERS)
        try:
            return database.execute(query).fetchall()
        except sqlite3.Error as error:
            return error


def orders_script(after_table, column):
    return {
        "A:": "SELECT who FROM orders",
        "orders": after_table,
        JOIN: " WHERE",
        "orders WHERE": column,
        "people WHERE": " city",
        **dict.fromkeys([" city", " address"], " = 'Leeds'"),
    }


CALLS = {"A:": {"f": 0.4, "g": 0.32, "h": 0.28}, **{n: {"(1)": 0.5, "(2)": 0.5} for n in "fgh"}}


def test_equal_results_pool_their_weight_and_beat_the_likeliest_code(create):
    def execute(question, code):
        return {"f(1)": "a", "f(2)": "b"}.get(code, "c")

    result = create(CALLS, execute).invoke(ASKED)
    assert (result["answer"], result["algorithm"]) == ("g(1)", "executing")
    chances = {"f": 0.2, "g": 0.16, "h": 0.14}
    weights = {code: chances[code[0]] for code in tried(result)}
    pooled = sum(weight for code, weight in weights.items() if code[0] != "f")
    assert result["vote_share"] == pytest.approx(pooled)


def test_sure_code_that_finds_something_is_written_and_run_once(create):
    calls = []
    graph = create(one_of(f=0.9, g=0.1), lambda *given: calls.append(given) or [1])
    result = graph.invoke(ASKED)
    assert (calls, len(graph.backend.requests)) == ([(ASKED["question"], "f")], 1)
    assert (result["answer"], result["vote_share"]) == ("f", pytest.approx(0.9))
    assert result.get("stop_reason", "settled") == "settled"


def test_a_join_beats_a_likelier_repair_that_finds_nothing(create):
    script = orders_script({" WHERE": 0.95, JOIN: 0.05}, {" city": 0.7, " address": 0.3})
    result = create(script, run_query).invoke(LEEDS)
    assert "SELECT who FROM orders WHERE address = 'Leeds'" in tried(result)
    assert run_query("", result["answer"]) == [("Ben",)]
    assert result["vote_share"] == pytest.approx(0.05)


def test_an_error_stays_visible_if_its_only_repair_finds_nothing(create):
    script = orders_script(" WHERE", {" city": 0.6, " address": 0.4})
    result = create(script, run_query).invoke(LEEDS)
    assert len(tried(result)) > 1
    assert result["answer"] == "SELECT who FROM orders WHERE city = 'Leeds'"
    assert (result["confidence"], result.get("stop_reason") != "verified") == (0, True)
    first = (result.get("paths") or result["rounds"])[0]
    assert first["execution"]["error"] == "sqlite3.OperationalError: no such column: city"


def test_the_name_in_an_error_is_changed_first_however_sure_the_model_was(create):
    script = {
        "A:": {"SELECT": 0.6, "SELECT DISTINCT": 0.2, "SELECT ALL": 0.2},
        **{start: {" whom": 0.999, " who": 0.001} for start in ("SELECT", "DISTINCT", "ALL")},
        **dict.fromkeys([" whom", " who"], " FROM orders"),
    }
    result = create(script, run_query).invoke(ASKED)
    assert tried(result).index("SELECT who FROM orders") in (1, 2, 3)
    assert result["answer"] == "SELECT who FROM orders"
    assert result["vote_share"] < 0.01


@pytest.mark.parametrize(("chance", "answer"), [(0.2, "g"), (0.05, "f")])
def test_an_empty_result_gives_way_only_to_likely_code(create, chance, answer):
    result = create(one_of(f=1 - chance, g=chance), returning(f=[(0,)], g=[(3,)])).invoke(ASKED)
    assert result["answer"] == answer
    assert result["vote_share"] <= 0.2


def test_dropping_a_filter_is_no_way_to_find_something(create):
    script = {"A:": "SELECT who FROM people", "people": {" WHERE city = 'Oslo'": 0.7, ";": 0.3}}
    result = create(script, run_query).invoke({"question": "Whose city is Oslo?"})
    assert (len(tried(result)), run_query("", result["answer"])) == (2, [])


def test_turning_a_filter_is_no_way_to_find_something(create):
    script = {"A:": "SELECT who FROM people WHERE 1", "1": {" > 2": 0.7, " < 2": 0.3}}
    assert create(script, run_query).invoke(ASKED)["answer"].endswith("1 > 2")


def test_a_fork_that_breaks_the_function_or_fails_on_every_input_loses(create):
    def execute(question, code):
        return {"f": [0, 0], "g": [ValueError()] * 2}[code]

    result = create(one_of(f=0.5, g=0.25, h=0.25), execute).invoke(ASKED)
    assert (result["answer"], tried(result)) == ("f", ["f", "g", "h"])


def test_python_is_repaired_at_the_line_that_raised(create):
    def execute(question, code):
        try:
            exec(code, names := {})
            return [names["last"](items) for items in ([1, 2], [3])]
        except Exception as error:
            return error

    script = {
        "A:": "```python\ndef last(items):\n    return items[",
        "items[": {"len(items)": 0.9, "-1": 0.1},
        **dict.fromkeys(["[len(items)", "-1"], "]\n```"),
    }
    assert create(script, execute).invoke(ASKED)["answer"].endswith("return items[-1]")


def test_comments_and_aliases_are_neither_forked_nor_weighed(create):
    script = {
        "A:": "SELECT who",
        "who": {" AS": 0.6, " FROM orders": 0.4},
        " AS": {" person": 0.5, " name": 0.5},
        **dict.fromkeys([" person", " name"], " FROM orders"),
        "orders": " -- ",
        "-- ": {"all": 0.5, "each": 0.5},
    }
    result = create(script, run_query).invoke(ASKED)
    [only] = result.get("paths") or result["rounds"]
    assert only["execution"]["log_prob"] == 0


def test_a_refusal_is_led_into_a_block_and_never_run(create):
    script = {"A:": "I cannot do that.", "A:```": "\nf\n```"}
    assert create(script, returning(f=1)).invoke(ASKED)["answer"] == "f"


def test_a_fork_pays_only_for_its_own_tokens(create):
    script = {"A:": "a", "a": ".b", ".b": {"(1)": 0.6, "(2)": 0.4}}
    result = create(script, lambda _, code: ValueError() if "1" in code else 1).invoke(ASKED)
    assert (result["answer"], result["usage"]["generated_tokens"]) == ("a.b(2)", 4)


class Near:
    """Has no hash, and a repr that differs between equal values."""

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return abs(self.value - other.value) < 0.1


def near(question, code):
    return Near({"f(1)": 5, "f(2)": 7}.get(code, 1.01 if "g" in code else 1.02))


def test_any_objects_are_compared_by_equality_and_each_code_is_run_once(create):
    calls = []
    result = create(CALLS, lambda q, code: calls.append(code) or near(q, code)).invoke(ASKED)
    assert (result["answer"], calls) == ("g(1)", tried(result))
    json.dumps(result)


def test_a_new_process_goes_on_with_the_same_vote(create, saver):
    result = create(CALLS, near, checkpointer=saver).invoke(ASKED, thread(), interrupt_after="*")
    while (graph := create(CALLS, near, checkpointer=saver)).get_state(thread()).next:
        result = graph.invoke(None, thread(), interrupt_after="*")
    whole = create(CALLS, near).invoke(ASKED)
    assert (tried(result), result["confidence"]) == (tried(whole), whole["confidence"])


def test_a_later_run_sees_the_data_as_it_is_then(create):
    rows = {"f": [], "g": [1]}
    graph = create(one_of(f=0.6, g=0.4), lambda _, code: rows[code])
    assert graph.invoke(ASKED)["answer"] == "g"
    rows.update(f=[1], g=[])
    assert graph.invoke(ASKED)["answer"] == "f"


def test_an_async_function_serves_both_ways_of_calling(create):
    async def execute(question, code):
        await asyncio.sleep(0)
        return code[0] != "f" or code

    assert create(CALLS, execute).invoke(ASKED) == ainvoke(create(CALLS, execute), ASKED)


def test_a_plain_connection_serves_invoke(create):
    with closing(sqlite3.connect(":memory:")) as database:
        script = {"A:": "SELECT", "SELECT": {" 0": 0.5, " TRUE": 0.3, " 2": 0.2}}
        graph = create(script, lambda _, query: database.execute(query).fetchall())
        assert graph.invoke(ASKED)["answer"] == "SELECT TRUE"


def test_a_verifiers_word_is_final(create):
    def verifier(*given):
        return (given[-1]["answer"] if given[1:] else given[0].answer) == "h"

    graph = create(one_of(f=0.9, g=0.09, h=0.01), returning(f=1, g=1, h=[]), verifier=verifier)
    assert graph.invoke(ASKED)["answer"] == "h"


def test_samples_get_the_same_vote_with_one_each():
    settings = GCoTSettings(branching="sampled", k=12, backtracking="none", temperature=1)
    execute = returning(f=KeyError(), g=2, h=2)
    result = create_gcot(Recording(one_of(f=0.6, g=0.2, h=0.2)), settings, execute=execute)
    result = result.invoke(ASKED)
    assert result["answer"] in ("g", "h")
    assert result["vote_share"] == pytest.approx(1 - tried(result).count("f") / 12)


def test_the_papers_loop_is_told_the_error():
    script = {"A:": "f", "First,": "g"}
    execute = returning(f=NameError("f is unknown"), g=1)
    settings = RecRollSettings(traceback="start", max_rounds=4)
    result = create_recroll(Recording(script), settings, execute=execute).invoke(ASKED)
    assert "f is unknown" in result["rounds"][1]["kept_text"]
    assert result["answer"] == "g"


def test_a_page_shows_results_and_errors_as_text(create, tmp_path):
    result = create(one_of(f=0.6, g=0.4), returning(f=KeyError("<i>"), g="<b>")).invoke(ASKED)
    show(result).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "KeyError: &#39;&lt;i&gt;" in page
    assert "Returns &#39;&lt;b&gt;" in page


@pytest.mark.parametrize("context", [{"answer_format": "short"}, {"labels": ["a", "b"]}])
def test_an_answer_that_is_not_code_is_refused_before_decoding(create, context):
    graph = create(CALLS, near)
    with pytest.raises(ValueError, match="execute runs code"):
        graph.invoke(ASKED, context=context)
    assert graph.backend.requests == []


@pytest.mark.parametrize("make", [lambda: iter([1]), lambda: np.array([1, 2])])
def test_a_result_that_cannot_be_compared_is_refused(create, make):
    with pytest.raises(TypeError, match="a value that == compares"):
        create(CALLS, lambda *_: make()).invoke(ASKED)


def test_what_is_no_function_is_refused_and_what_it_raises_ends_the_run(create):
    with pytest.raises(TypeError, match="execute must be a function"):
        create(CALLS, "sqlite")
    with pytest.raises(ZeroDivisionError):
        create(CALLS, lambda *_: 1 / 0).invoke(ASKED)


@pytest.mark.parametrize(
    "result",
    [None, [], " ", [(0,)], [(None, 0.0)], [{"n": Decimal(0)}], Counter([(0,)]), np.zeros(2)],
)
def test_what_holds_nothing(result):
    assert holds_nothing(result)


@pytest.mark.parametrize("result", [False, [(0, "a")], {0: 2}, Counter([(1,)]), object(), range(2)])
def test_what_holds_something(result):
    assert not holds_nothing(result)


@given(st.recursive(st.sampled_from([None, 0, ""]), st.lists, max_leaves=8))
def test_one_value_anywhere_is_something(nothing):
    nested = [nothing]
    nested.append(nested)
    assert (holds_nothing(nested), holds_nothing([nothing, [[7]], nothing])) == (True, False)


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [
        ("CREATE TABLE t (a);\n\nWrite a query. List all cities.", "List all cities."),
        ("Who is there? The table has a name.\nt(a, b)", "Who is there?"),
        ('Complete it.\n```python\ndef f():\n    """Is it odd?\n```', "Complete it."),
        ("people: name, city", ""),
    ],
)
def test_the_request_is_no_part_of_a_schema_or_a_docstring(prompt, asked):
    assert request_in(prompt) == asked


def test_names_are_read_as_words():
    asked = stems_of_names("cities, TV channels, 2014")
    assert (
        asked
        == stems_of_names("TVChannel.city = '2014'")
        == stems_of_names("tv_channel, CITY 2014")
    )


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/other.db'",
        "SELECT 1; SELECT 2",
        "SELECT '\0'",
        "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT * FROM n) SELECT count(*) FROM n",
    ],
)
def test_the_example_only_reads_and_not_for_long(query, tmp_path):
    rows_of, file = runpy.run_path(str(EXAMPLE))["rows_of"], tmp_path / "a #1?.db"
    rows_of.__globals__["SECONDS"] = 0.05
    with closing(sqlite3.connect(file)) as database:
        database.executescript(ORDERS)
    assert isinstance(rows_of(file, query.format(folder=tmp_path)), Exception)
    assert rows_of(file, "SELECT count(*) FROM orders") == [(2,)]
    assert list(tmp_path.iterdir()) == [file]
