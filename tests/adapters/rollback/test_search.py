"""Rollbacks that take a `ChatReasoner`'s likeliest untried call."""

import json
import runpy
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException

from backtrail.adapters import ChatReasoner, RollbackMiddleware
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.nodes.formats.tools import Tried
from support.bank import Bank, told
from support.scripts import END, Vectors, both_ways
from support.tools import calling_model, granite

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


ADA = {"messages": "Pay ada."}
GUESSES = after("Pay ada.", {"pay": 0.99, "look": 0.01}, pay="eve", look="ada")


def outcomes(state):
    steps = state["rollback"]["steps"]
    return [(c["outcome"], c["name"], c["args"]["who"]) for step in steps for c in step["calls"]]


@both_ways
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_failed_guess_is_rolled_back_to_a_lookup_and_stays_in_the_history(call, graph):
    script, bank = GUESSES | after("Pay ada.\n\nfound ada", "pay", pay="ada"), Bank()
    state = call(bank.agent(model(script, graph, cache=InMemoryCache())), ADA)
    assert told(state["messages"])[1::2] == ["pay eve", "look ada", "pay ada", "Bye."]
    assert bank.ledger == ["pay eve", "look ada", "pay ada"]
    failed, lookup, *_ = state["rollback"]["steps"]
    assert (failed["rolled_back"], lookup["probability"]) == (True, pytest.approx(0.01))
    assert failed["calls"][0]["id"] != lookup["calls"][0]["id"]


def test_a_refusal_is_never_rolled_back():
    script = after("Pay eve.", {"pay": 0.6, "look": 0.4}, pay={"eve": 0.5, "ada": 0.5}, look="eve")
    bank = Bank()
    history = told(bank.agent(model(script)).invoke({"messages": "Pay eve."})["messages"])
    assert (bank.ledger, history) == (["pay eve"], ["Pay eve.", "pay eve", NO_EVE, "Bye."])


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (ValueError("The service is down."), "failed"),
        (ValueError("Timed out sending the receipt to eve."), "unknown"),
        (KeyError("eve"), "unknown"),
    ],
)
def test_an_error_that_may_follow_the_change_is_never_rolled_back(error, outcome):
    def pay(who: str) -> str:
        """Pay."""
        raise error

    bank, rollback = Bank(), RollbackMiddleware(read_only=["look"])
    state = create_agent(model(GUESSES), [pay, bank.look], middleware=[rollback]).invoke(ADA)
    assert outcomes(state) == [(outcome, "pay", "eve")]


def test_the_reply_is_written_with_the_whole_history_in_sight():
    reasoner = model(GUESSES | after("found ada", "pay", pay="ada"))
    Bank().agent(reasoner).invoke(ADA)
    assert all(text in reasoner.graph.backend.contexts[-1] for text in (NO_EVE, "paid ada"))


def test_a_model_that_recovers_by_itself_is_left_alone():
    script, bank = GUESSES | after(NO_EVE, "pay", pay="bob"), Bank()
    bank.agent(model(script)).invoke(ADA)
    assert bank.ledger == ["pay eve", "pay bob"]


@pytest.mark.parametrize(("least", "paid"), [(0.25, []), (0.05, ["ada"])])
def test_after_a_rollback_only_a_named_and_likely_change_is_made(least, paid):
    script = GUESSES | after("found ada", "pay", pay={"bob": 0.9, "ada": 0.1})
    bank, reasoner = Bank(), model(script)
    state = bank.agent(reasoner, min_probability=least).invoke(ADA)
    assert (bank.paid, outcomes(state)[2]) == (paid, ("unnamed", "pay", "bob"))
    assert "pay bob" not in told(state["messages"])
    last = reasoner.graph.backend.contexts[-1]
    assert (NO_EVE in last and "Ask the user which" in last) == (not paid)


def test_a_model_that_stops_short_is_asked_for_its_call_and_that_reply_is_not_streamed():
    script = GUESSES | after("found ada", "pay", pay="ada")
    script |= {"found ada\nA:": {"Paid.": 0.9, NAME: 0.1}, f"{NO_EVE}\nA:": "Sorry."}
    bank = Bank()
    stream = bank.agent(model(script)).stream(ADA, stream_mode="messages")
    assert "".join(one.text for one, _ in stream if isinstance(one, AIMessage)) == "Bye."
    assert bank.ledger == ["pay eve", "look ada", "pay ada"]


def test_no_other_change_takes_a_failed_ones_place():
    script = after("Pay ada.", {"pay": 0.55, "enrol": 0.45}, pay="eve", enrol="ada")
    bank = Bank()
    bank.agent(model(script)).invoke(ADA)
    assert bank.ledger == ["pay eve"]


def test_without_room_nothing_is_rolled_back():
    state = Bank().agent(model(GUESSES), max_rollbacks=0).invoke(ADA)
    assert outcomes(state) == [("failed", "pay", "eve")]


@pytest.mark.parametrize(
    ("metadata", "calls"),
    [
        ({"readOnlyHint": True}, ["pay eve", "look ada"]),
        ({"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}, ["pay eve", "look ada"]),
        ({"readOnlyHint": False}, ["pay eve"]),
    ],
)
def test_a_read_only_hint_makes_a_tool_a_lookup(metadata, calls):
    bank = Bank()
    look = StructuredTool.from_function(bank.look, metadata=metadata)
    create_agent(model(GUESSES), [look, bank.pay], middleware=[RollbackMiddleware()]).invoke(ADA)
    assert bank.ledger == calls


def test_a_made_up_address_is_looked_up_and_never_tried():
    script = after("Pay ada.", {"pay": 0.99, "look": 0.01}, pay="a@x.org", look="ada")
    script |= {WHO + "a@x.org": CLOSE} | after("found ada", "pay", pay="ada")
    state = Bank().agent(model(script, "recroll")).invoke(ADA)
    assert outcomes(state) == [
        ("unnamed", "pay", "a@x.org"),
        ("done", "look", "ada"),
        ("done", "pay", "ada"),
    ]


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


@pytest.mark.slow
def test_a_refusal_to_cancel_one_order_does_not_cancel_another():
    orders, cancelled = {10231: "kettle", 10232: "desk lamp", 10233: "toaster"}, []

    def list_orders() -> list:
        """List the customer's orders."""
        return [{"order_id": number, "item": item} for number, item in orders.items()]

    def cancel_order(order_id: int) -> str:
        """Cancel an order that has not shipped yet."""
        if order_id == 10231:
            raise ToolException("Order 10231 is delivered and cannot be cancelled.")
        return cancelled.append(order_id) or "Cancelled."

    messages = [
        HumanMessage("Show me my orders."),
        AIMessage("", tool_calls=[{"name": "list_orders", "args": {}, "id": "1"}]),
        ToolMessage(str(list_orders()), tool_call_id="1"),
        AIMessage("You have a kettle, a desk lamp and a toaster."),
        HumanMessage("Cancel the kettle order."),
    ]
    rollback = RollbackMiddleware(read_only=[list_orders])
    reasoner = ChatReasoner(graph=create_gcot(granite()))
    agent = create_agent(reasoner, [list_orders, cancel_order], middleware=[rollback])
    history = told(agent.invoke({"messages": messages})["messages"])
    assert (cancelled, "cannot be cancelled" in history[-2]) == ([], True)
