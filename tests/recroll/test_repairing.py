"""The policy `repairing`: a rejected answer keeps what is before its fault."""

import json
import sqlite3

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.views import show
from support.scripts import Recording, both_ways, says, thread
from support.tools import SKY, calling_model

ASK = {"question": "Read sales(id, total, sold)."}
FENCE = "\n```"
QUERY = {
    "A:": {"Here:\n": 0.6, "I'm sorry.": 0.4},
    "Here:\n": "```sql\n",
    "```sql\n": "SELECT",
    "SELECT": {" id": 0.55, " total": 0.45},
    **dict.fromkeys(["SELECT id", "SELECT total"], " FROM sales WHERE"),
    "WHERE": {" order": 0.9, " date": 0.06, " sold": 0.03},
    " order": {"_date": 0.98, "_day": 0.02},
    **dict.fromkeys(["_date", "_day", " date", " sold"], " > 5"),
    " > 5": FENCE,
    "5" + FENCE: "\nIt selects.",
}


def sqlite_check(attempt):
    try:
        sqlite3.connect(":memory:").execute("CREATE TABLE sales (id, total, sold)").execute(
            attempt.answer
        )
    except sqlite3.Error as error:
        return error
    return 1


def graph_of(script, verifier, *, checkpointer=None, model=Recording, **settings):
    settings = (
        settings
        if {"tools", "response_schema"} & {*settings}
        else {"answer_format": "code", **settings}
    )
    backend = model(script)
    return create_recroll(
        backend, RecRollSettings(**settings), verifier=verifier, checkpointer=checkpointer
    )


def answers(result):
    return [played["answer"] for played in result["rounds"]]


@both_ways
def test_a_name_is_repaired_until_it_is_real_and_all_before_it_is_kept(call):
    result = call(graph_of(QUERY, sqlite_check), ASK)
    start = "SELECT id FROM sales WHERE"
    assert answers(result) == [f"{start} {name} > 5" for name in ("order_date", "date", "sold")]
    first, second, third = result["rounds"]
    kept = f"Here:\n```sql\n{start}"
    assert first["text"][: first["kept_characters"]] == second["kept_text"] == kept
    assert (third["text"], third["move"], third["generated_tokens"]) == (
        " sold > 5\n```",
        "repair",
        3,
    )
    assert (result["reasoning"], result["algorithm"]) == (kept + third["text"], "repairing")
    assert "reply" not in third
    drawn = BeautifulSoup(show(result)._repr_html_(), "html.parser").select_one(".round")
    assert "".join(token.text for token in drawn.select(".removed")).startswith(" order_date > 5")


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"WHERE": " order"}, "order_day"),
        (
            {
                "WHERE": " order",
                " order": "_date",
                "_date": {" > 5": 0.9, "s": 0.1},
                "dates": " > 5",
            },
            "order_dates",
        ),
    ],
)
def test_a_name_may_change_at_any_of_its_tokens(change, name):
    result = graph_of(QUERY | change, sqlite_check, max_rounds=2).invoke(ASK)
    assert f" {name} > 5" in answers(result)[1]


def test_a_message_that_points_nowhere_leads_to_the_least_sure_token_in_the_code():
    result = graph_of(QUERY, lambda a: ("total" in a.answer, "Wrong rows.")).invoke(ASK)
    assert [played["kept_text"] for played in result["rounds"]] == ["", "Here:\n```sql\nSELECT"]


FUNCTION = {
    **says("A:", "```python\n", "def f(x):\n", "    #"),
    "    #": {" Halve": 0.5, " Split": 0.5},
    **dict.fromkeys([" Halve", " Split"], "\n   "),
    "Halve\n   ": {" half": 0.55, " part": 0.45},
    **says(" half", " = x", " /"),
    "x /": {" 0": 0.9, " 2": 0.1},
    **dict.fromkeys(["/ 0", "/ 2"], "\n    return"),
    "return": {" half\n": 0.8, " x\n": 0.2},
    **dict.fromkeys(["return half\n", "return x\n"], "```"),
}


def test_comments_and_new_names_are_not_worth_a_round():
    result = graph_of(FUNCTION, lambda attempt: 0, max_rounds=2).invoke(ASK)
    assert result["rounds"][1]["text"] == " x\n```"


@pytest.mark.parametrize("as_pair", [False, True])
def test_an_exception_points_by_its_traceback(as_pair):
    def run(attempt):
        names = {}
        try:
            exec(attempt.answer, names)  # the script's own text
            names["f"](1)
        except ZeroDivisionError as error:
            return (0, error) if as_pair else error
        return 1

    result = graph_of(FUNCTION, run).invoke(ASK)
    assert "in run" not in result["rounds"][0]["verdict"]["message"]
    assert result["rounds"][1]["kept_text"].endswith("half = x /")
    assert result["stop_reason"] == "verified"


def test_a_refusal_is_led_into_a_block():
    script = {"A:": "I'm sorry, but I cannot.", "```": "\nf()\n```"}
    result = graph_of(script, lambda attempt: attempt.answer == "f()").invoke(ASK)
    assert (answers(result), result["rounds"][1]["move"]) == (["", "f()"], "restart")


def test_it_stops_rather_than_repeat_a_rejected_answer():
    script = {"A:": "```\n", "```\n": {"f(x)": 0.6, "f( x )": 0.4}}
    result = graph_of(script, lambda attempt: (0, "It raises.")).invoke(ASK)
    assert (answers(result), result["stop_reason"], result["confidence"]) == (
        ["f(x)"],
        "exhausted",
        0,
    )


@given(st.lists(st.lists(st.floats(0.01, 0.3), min_size=1, max_size=3), min_size=1, max_size=3))
def test_no_answer_is_checked_twice(chances):
    script, seen, ends = {"A:": "```\n"}, [], ["```\n"]
    for line, row in enumerate(chances):
        options = {f"f({line}, {index})\n": chance for index, chance in enumerate(row)}
        script |= dict.fromkeys(ends, options)
        ends = list(options)
    graph_of(script, lambda attempt: seen.append(attempt.answer) or 0, max_rounds=5).invoke(ASK)
    assert len(set(seen)) == len(seen) > any(len(row) > 1 for row in chances)


PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
PERSON["required"] = ["name", "age"]
OBJECT = {
    '"name": "': {'Ada"': 0.5, 'Eve"': 0.45},
    '"age": ': {"360": 0.99, "36": 0.009, "3": 0.001},
}


@pytest.mark.parametrize(
    "message",
    ["/age is too high", "1 validation error\nage\n  Too high", "Nobody is 360.", "$.age"],
)
def test_only_the_field_that_is_named_changes(message):
    def check(attempt):
        return json.loads(attempt.answer)["age"] < 10, message.replace("360", attempt.answer[23:-1])

    result = graph_of(OBJECT, check, response_schema=PERSON).invoke(ASK)
    assert [json.loads(answer) for answer in answers(result)] == [
        {"name": "Ada", "age": age} for age in (360, 36, 3)
    ]


def test_the_model_is_shown_a_rule_that_it_did_not_know():
    script = {**OBJECT, 'Correct it.\nA:{"name": "': 'ADA"'}
    graph = graph_of(
        script, lambda a: ("ADA" in a.answer, "/name: in capitals"), response_schema=PERSON
    )
    result = graph.invoke(ASK)
    assert (result["parsed"], result["rounds"][1]["move"]) == (
        {"name": "ADA", "age": 360},
        "inform",
    )
    shown = '"age": 360}\nQ: That was rejected:\n/name: in capitals\nCorrect it.\nA:'
    assert shown in graph.backend.contexts[-1]


def test_code_is_never_shown_its_error():
    script = {**QUERY, "Correct it.\nA:```": "\nSELECT 1\n```"}
    result = graph_of(script, lambda a: (a.answer == "SELECT 1", "Too many rows.")).invoke(ASK)
    assert {played["move"] for played in result["rounds"][1:]} <= {"repair", "restart"}
    assert result["stop_reason"] != "verified"


@pytest.mark.parametrize("words", ["", "I will look."])
def test_a_call_is_repaired_in_its_argument(words):
    script = {
        "A:": words or "<tool_call>",
        "look.": "<tool_call>",
        '"city": "': {"Oslo": 0.9, "Rome": 0.1},
    }
    graph = graph_of(
        script,
        lambda a: ("Rome" in a.answer, "'Oslo' is unknown."),
        model=calling_model,
        tools=[SKY],
    )
    result = graph.invoke(ASK)
    assert result["tool_calls"][0]["args"] == {"city": "Rome"}
    assert (
        result["rounds"][1]["kept_text"]
        == words + '<tool_call>\n{"name": "sky", "arguments": {"city": "'
    )


def test_a_quotation_points_into_text():
    script = {"A:": {"Dear": 0.5, "Hi": 0.4}, "Dear": {" sir": 0.9, " Ada": 0.1}}
    graph = graph_of(script, lambda a: ("sir" not in a.answer, 'Not "sir".'), answer_format="text")
    assert answers(graph.invoke(ASK)) == ["Dear sir", "Dear Ada"]


def test_a_verifier_or_a_person_may_name_a_segment(saver):
    def check(attempt):
        return attempt.round > 1, "", 4

    named = graph_of(FUNCTION, check, segment_by="line").invoke(ASK)
    graph = graph_of(FUNCTION, lambda a: a.round > 1, segment_by="line", checkpointer=saver)
    graph.invoke(ASK, thread(), interrupt_before=["feedback"])
    graph.update_state(thread(), {"rollback_to": 3})
    assert named["rounds"][1]["text"] == " x\n```"
    assert "half = x / 0" not in graph.invoke(None, thread())["answer"]


def test_its_calls_are_recorded_with_the_round_that_they_wrote():
    rounds = graph_of(QUERY, sqlite_check, record_calls=True).invoke(ASK)["rounds"]
    assert [len(played["calls"]) for played in rounds] == [1, 1, 1]


def test_names_from_the_system_prompt_matter():
    graph = graph_of(QUERY, lambda a: "total" in a.answer, system_prompt=ASK["question"])
    assert len(graph.invoke({"question": "Go."})["rounds"]) == 2


@pytest.mark.parametrize(("passing", "answer"), [("5 C", "It is 5 C."), ("none", "It is 5.")])
def test_words_on_a_turn_with_tools_are_mended_as_words_and_lose_to_no_failed_call(passing, answer):
    script = {"A:": "It is 5.", "Correct it.\nA:": "It is 5 C."}

    def check(attempt):
        return passing in attempt.answer, "Give the unit."

    result = graph_of(script, check, model=calling_model, tools=[SKY]).invoke(ASK)
    assert (result["answer"], result["tool_calls"]) == (answer, [])


def test_a_summary_that_is_set_after_a_repair_is_not_put_inside_the_code(saver):
    graph = graph_of(QUERY, sqlite_check, checkpointer=saver, max_rounds=2)
    graph.invoke(ASK, thread(), interrupt_after=["feedback"])
    graph.update_state(thread(), {"summary": "Mine."})
    assert graph.invoke(None, thread())["rounds"][1]["kept_text"].startswith("Notes from")


@pytest.mark.parametrize(("first", "move"), [("x0 = 0\n", "repair"), ("y0 = 0\n", "restart")])
def test_a_restart_goes_on_only_if_it_leaves_the_old_way(first, move):
    lines = [f"x{index} = {index}\n" for index in range(30)]
    script = dict(zip(lines, [*lines[1:], {"min": 0.5, "max": 0.3, "sum": 0.2}], strict=True))
    script |= {"A:": "So:\n```\n", "So:\n```\n": lines[0], "A:```": "\n", "A:```\n": first}
    script[first] = lines[1]
    third = graph_of(script, lambda attempt: 0, max_rounds=3).invoke(ASK)["rounds"][2]
    assert third["move"] == move
    assert third["generated_tokens"] == {"repair": 26, "restart": 34}[move]
