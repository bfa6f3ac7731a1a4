"""Whether the user has named the record that a call would change."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from backtrail.adapters.rollback.arguments import Arguments
from backtrail.adapters.rollback.stack import new_call, new_stack, push
from backtrail.adapters.rollback.targets import Targets

KETTLE, LAMP = {"order_id": "A1", "item": "kettle"}, {"order_id": "A2", "item": "desk lamp"}
SECOND_KETTLE = {"order_id": "A3", "item": "kettle"}
ADA = {"name": "Ada Berg", "order_id": "A1"}


def is_named(request, result, value, *, guess="X9", by=None, name="order_id"):
    """The model has guessed, and then made a lookup `by` some value, which gave `result`."""
    stack = new_stack(None)
    lookup = {"name": "find", "args": {"query": by} if by else {}, "id": "1"}
    failed = {"name": "cancel", "args": {name: guess}, "id": "0"}
    push(stack, "guess", [new_call(failed, "failed", f"No such order: {guess}")], rolled_back=True)
    push(stack, "lookup", [new_call(lookup, "done", read_only=True)])
    messages = [
        HumanMessage("I like my desk lamp, order A7."),
        HumanMessage(request),
        AIMessage("", tool_calls=[lookup], id="lookup"),
        ToolMessage(result if isinstance(result, str) else json.dumps(result), tool_call_id="1"),
    ]
    call = {"name": "cancel", "args": {name: value}, "id": "2"}
    return Targets(messages, "", Arguments([]), stack).are_named(call)


@pytest.mark.parametrize(
    ("request_", "result", "value", "options"),
    [
        ("Cancel the kettle.", [KETTLE, LAMP], "A1", {}),
        ("Cancel the kettle.", str({"orders": [KETTLE, LAMP]}), "A1", {}),
        ("Cancel the kettle.", "A1: kettle\nA2: desk lamp", "A1", {}),
        ("Cancel the lamp.", [KETTLE, LAMP], "A2", {"guess": "lamp_order"}),
        ("Cancel A1.", [KETTLE, LAMP], "A1", {}),
        ("Cancel it for Ada Berg.", ADA, "A1", {"by": "Ada Berg"}),
        ("Delete my invoice.", ["a/invoice_2.pdf"], "a/invoice_2.pdf", {"by": "invoice"}),
        ("Cancel the kettle.", [{"order_id": 7, "item": "kettle"}], 7, {}),
    ],
)
def test_a_record_that_the_request_singles_out(request_, result, value, options):
    assert is_named(request_, result, value, **options)


@pytest.mark.parametrize(
    ("request_", "result", "value", "options"),
    [
        ("Cancel the kettle.", [KETTLE, LAMP], "A2", {}),
        ("Cancel the kettle.", [KETTLE, SECOND_KETTLE], "A1", {}),
        ("Cancel the kettle.", [LAMP], "A2", {}),
        ("Cancel the order of Rex. The kettle stays.", [KETTLE], "A1", {}),
        ("Pay the rent.", [KETTLE], "rent", {"name": "memo", "guess": "May"}),
        ("Cancel the kettle.", [KETTLE], "A7", {}),
        ("Cancel the kettle.", [KETTLE], "A8", {}),
        ("Cancel the kettle.", [KETTLE], "A1", {"by": "someone"}),
        ("Cancel the kettle.", "A1: kettle, A2: desk lamp", "A2", {}),
        ("Cancel the kettle, not the desk lamp.", [KETTLE, LAMP], "A2", {}),
        ("Cancel Ada's kettle.", [LAMP | {"owner": "Ada"}], "A2", {"by": "Ada"}),
        ("Cancel it for Ada Reed.", ADA, "A1", {"by": "Ada Reed"}),
        ("Cancel it for Ada Berg.", {"customer_id": 7, "name": "Ada Berg"}, 7, {"by": "Ada Berg"}),
        ("Delete my invoice.", ["a/invoice_1", "a/invoice_2"], "a/invoice_2", {"by": "invoice"}),
        ("Delete the 2017 memo.", ["memo_2021"], "memo_2021", {"by": "memo", "guess": "memo_2017"}),
    ],
)
def test_a_record_that_it_does_not(request_, result, value, options):
    assert not is_named(request_, result, value, **options)
