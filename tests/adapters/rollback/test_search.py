"""Rollbacks that take a `ChatReasoner`'s likeliest untried call."""

import json
import runpy
from pathlib import Path

import pytest
from langchain_core.caches import InMemoryCache

from backtrail.adapters import ChatReasoner
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.nodes.answers.formats.untried import Tried
from support.bank import Bank, told
from support.scripts import END, Vectors, both_ways
from support.tools import calling_model, granite

GO = {"messages": "Go."}
NAME, WHO, CLOSE = '<tool_call>\n{"name": "', '", "arguments": {"who": "', '"}}\n</tool_call>'
NO_EVE = "Error: no account 'eve'"
GRAPHS = {
    "greedy": lambda backend: create_baseline(backend, "greedy"),
    "gcot": lambda backend: create_gcot(backend, GCoTSettings(k=4), embeddings=Vectors()),
    "recroll": create_recroll,
}


def after(text, tools, **whom):
    """The script of a call that follows `text`: its tools, and each tool's values."""
    start = f"{text}\nA:"
    script = {start: NAME, start + NAME: tools}
    return script | {f"{start}{NAME}{tool}{WHO}": values for tool, values in whom.items()}


def model(script, graph="greedy", **options):
    rest = {
        "A:": "Bye.",
        CLOSE: END,
        **{NAME + tool: WHO for tool in ("pay", "look", "enrol")},
        **{WHO + who: CLOSE for who in ("ada", "bob", "eve", "zed")},
    }
    return ChatReasoner(graph=GRAPHS[graph](calling_model(rest | script)), **options)


@both_ways
@pytest.mark.parametrize("graph", GRAPHS)
def test_the_next_likeliest_call_takes_the_failed_ones_place(call, graph):
    script = after("Go.", "pay", pay={"eve": 0.6, "ada": 0.3, "bob": 0.1})
    bank = Bank()
    state = call(bank.agent(model(script, graph)), GO)
    assert told(state["messages"]) == ["Go.", "pay ada", "paid ada", "Bye."]
    assert bank.ledger == ["pay eve", "pay ada"]
    failed, done = state["rollback"]["steps"]
    assert done["probability"] == pytest.approx(0.3)
    assert failed["calls"][0]["id"] != done["calls"][0]["id"]


@pytest.mark.parametrize(("least", "paid"), [(0.25, []), (0.05, ["ada"])])
def test_a_change_needs_real_probability(least, paid):
    script, bank = after("Go.", "pay", pay={"eve": 0.9, "ada": 0.1}), Bank()
    history = told(bank.agent(model(script), min_probability=least).invoke(GO)["messages"])
    assert bank.paid == paid
    assert history == ["Go.", *(["pay ada", "paid ada"] if paid else ["pay eve", NO_EVE]), "Bye."]


def test_an_unlikely_read_comes_before_a_likelier_change():
    script = after("Go.", {"pay": 0.99, "look": 0.01}, pay={"eve": 0.8, "bob": 0.2}, look="ada")
    state = Bank().agent(model(script | after("found ada", "pay", pay="ada"))).invoke(GO)
    assert told(state["messages"])[1:-1:2] == ["look ada", "pay ada"]


def test_a_model_that_stops_short_is_asked_for_its_call():
    script = after("Go.", {"pay": 0.9, "look": 0.1}, pay="eve", look="ada")
    script |= after("found ada", "pay", pay="ada") | {"found ada\nA:": {"Bye.": 0.9, NAME: 0.1}}
    bank = Bank()
    bank.agent(model(script)).invoke(GO)
    assert bank.ledger == ["pay eve", "look ada", "pay ada"]


@pytest.mark.parametrize(("tool", "ledger"), [("pay", ["pay ada"]), ("enrol", [])])
def test_the_error_may_correct_a_call_but_not_suggest_another_change(tool, ledger):
    script, bank = after("Go.", "pay", pay="eve") | after(NO_EVE, tool, **{tool: "ada"}), Bank()
    script[f"{NO_EVE}\nA:"] = {"Bye.": 0.9, NAME: 0.1}
    bank.agent(model(script)).invoke(GO)
    assert bank.ledger == ["pay eve", *ledger]


def test_it_goes_further_back_when_a_steps_alternatives_are_spent():
    script = after("Go.", "look", look={"ada": 0.6, "bob": 0.4})
    script |= after("found ada", "pay", pay="eve") | after("found bob", "pay", pay="bob")
    bank = Bank()
    state = bank.agent(model(script)).invoke(GO)
    assert bank.ledger == ["look ada", "pay eve", "look bob", "pay bob"]
    assert told(state["messages"])[1:-1:2] == ["look bob", "pay bob"]


def test_a_repeat_gives_way_to_the_next_call():
    script = after("Go.", "pay", pay="ada") | after("paid ada", "pay", pay={"ada": 0.6, "bob": 0.4})
    bank = Bank()
    bank.agent(model(script)).invoke(GO)
    assert bank.ledger == ["pay ada", "pay bob"]


def test_a_response_cache_does_not_return_the_failed_call():
    script = after("Go.", "pay", pay={"eve": 0.4, "zed": 0.33, "ada": 0.27})
    bank = Bank()
    bank.agent(model(script, cache=InMemoryCache())).invoke(GO)
    assert bank.ledger == ["pay eve", "pay zed", "pay ada"]


@pytest.mark.parametrize(
    ("error", "text", "is_ruled_out"),
    [
        ("No room 'Oak'.", '{"room": "Oak", "hour": 11}', True),
        ("No room 'Oak'.", '{"room": "Elm", "hour": 10}', False),
        ("It is taken.", '{"room": "Oak", "hour": 11}', False),
        ("It is taken.", '{"hour": 10, "room": "Oak"}', True),
    ],
)
def test_an_alternative_must_change_what_the_error_points_at(error, text, is_ruled_out):
    tried = Tried("book", {"room": "Oak", "hour": 10}, error)
    end = tried.end_in(text, {"name": "book", "arguments": json.loads(text)}, 0)
    assert (end is not None) == is_ruled_out


@pytest.mark.slow
def test_the_example_recovers_on_a_real_model():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/recovering_agent.py"))
    state = example["build"](granite()).invoke({"messages": example["JOB"]})
    results = [one for one in state["messages"] if one.type == "tool"]
    assert [one.name for one in results] == ["find_contact", "invite"]
    assert {one.status for one in results} == {"success"}
    assert state["rollback"]["steps"][0]["rolled_back"]
