"""A reply that says something was done needs a successful call behind it."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from backtrail.graphs import create_gcot, create_recroll
from backtrail.nodes.sources.claims import calls_made, false_claims
from support.tools import calling_model, tool

NAMES = ["get_order", "cancel_order", "sendEmail", "update_address", "change_plan"]
TOOLS = [{"function": {"name": name}} for name in NAMES]
REQUEST = "Please cancel order 12."


def step(name, result, status="success"):
    call = {"name": name, "args": {"id": 12}, "id": name + result}
    answer = ToolMessage(result, tool_call_id=call["id"], status=status)
    return [AIMessage("", tool_calls=[call]), answer]


def claims(reply, *steps, request=REQUEST, earlier=()):
    messages = [*earlier, HumanMessage(request), *(one for pair in steps for one in pair)]
    task = {"question": request, "calls_made": calls_made(messages, request)}
    return false_claims(reply, task, TOOLS)


DONE = [
    "It has been cancelled.",
    "I've canceled it for you.",
    "I\u2019ve gone ahead and cancelled the order.",
    "Your order was successfully cancelled.",
    "Order cancelled.",
    "I could not find a receipt, but I cancelled the order.",
]
FAILURES = [
    step("cancel_order", "Already on its way", "error"),
    step("cancel_order", "Error: it has shipped."),
    step("cancel_order", '{"ok": false}'),
    step("cancel_order", '{"cancelled": false}'),
    step("cancel_order", "The order was not cancelled."),
    step("get_order", '{"status": "open", "cancelled": false}'),
    step("sendEmail", "OK"),
]


@pytest.mark.parametrize("reply", DONE)
def test_a_claim_stands_only_after_its_own_tool_succeeds(reply):
    assert [claims(reply, one) for one in [*FAILURES, []]] == [[reply]] * (len(FAILURES) + 1)
    for result in ("OK", '{"error": null}', "0 errors", "Cancelled. This cannot be undone."):
        assert claims(reply, FAILURES[0], step("cancel_order", result)) == []


@pytest.mark.parametrize(
    "reply",
    [
        "It has not been cancelled.",
        "I couldn't cancel it, as it has shipped.",
        "Shall I have it cancelled?",
        "Once it is cancelled, you will get an email.",
        "Orders can be cancelled within a day.",
        "Hamlet was written by Shakespeare.",
        "Sorry, the depot is closed.",
        "I have drafted a note for you:",
    ],
)
def test_an_offer_a_refusal_or_a_fact_is_no_claim(reply):
    assert claims(reply) == claims(reply, FAILURES[1]) == []


def test_a_lookup_backs_what_it_reports_and_that_it_was_made():
    found = step("get_order", '{"status": "cancelled", "reason": "card declined"}')
    assert claims("I have checked, and it has been cancelled.", found) == []
    assert claims("I have checked the order.") == ["I have checked the order."]


def test_another_word_for_what_was_done_is_backed():
    done = step("change_plan", "OK")
    assert claims("Your plan has been updated.", done, request="Give me the big plan.") == []


def test_only_the_sentence_without_a_call_is_listed():
    reply, request = "It has been cancelled. I have sent you an email.", "Cancel 12 and send word."
    found = claims(reply, step("cancel_order", "OK"), request=request)
    assert found == ["I have sent you an email."]


def test_an_earlier_call_backs_a_claim_only_about_the_same_thing():
    earlier, reply = [HumanMessage(REQUEST), *step("cancel_order", "OK")], "It has been cancelled."
    assert claims(reply, request="Did you cancel it?", earlier=earlier) == []
    assert claims(reply, request="Now cancel 77.", earlier=earlier) == [reply]


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_a_false_claim_is_unsupported_and_unlikely(create):
    graph = create(calling_model({"A:": "It has been cancelled."}))
    context = {"tools": [tool("cancel_order", id={"type": "integer"})]}

    def after(result):
        given = {"messages": [HumanMessage(REQUEST), *step("cancel_order", result)]}
        return graph.invoke(given, context=context)

    failed, worked = after("Error: too late."), after("OK")
    assert (failed["unsupported"], worked["unsupported"]) == (["It has been cancelled."], [])
    assert failed["confidence"] < 0.25 < 0.9 < worked["confidence"]
