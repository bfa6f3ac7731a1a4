"""A person's approval step, before or after the middleware, and in either of its modes."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from support.bank import Bank, Playing, told

THREAD = {"configurable": {"thread_id": "1"}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "No."}


def edit(who):
    return {"type": "edit", "edited_action": {"name": "pay", "args": {"who": who}}}


@pytest.fixture(params=[(o, m) for o in ("before", "after") for m in ("batched", "per_call")])
def review(request):
    """Runs an agent whose payments get these decisions, and checks that none is made unasked."""
    order, mode = request.param

    def run(replies, *decisions, **options):
        bank, model = Bank(), Playing(replies=replies)
        person = {order: [HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)]}
        agent = bank.agent(model, checkpointer=InMemorySaver(), **person, **options)
        state = agent.invoke({"messages": "Go."}, THREAD)
        for asked, decision in enumerate(decisions):
            assert "__interrupt__" in state
            assert sum(made.startswith("pay") for made in bank.ledger) <= asked
            answer = decision if mode == "per_call" else {"decisions": [decision]}
            state = agent.invoke(Command(resume=answer), THREAD)
        assert "__interrupt__" not in state
        return bank, model, told(state["messages"])

    return run


def test_a_second_try_needs_approval_of_its_own(review):
    bank, _, history = review([["pay eve"], ["pay ada"], "Done."], APPROVE, APPROVE)
    assert (bank.paid, history[1::2]) == (["ada"], ["pay eve", "pay ada", "Done."])


def test_a_rejection_stays_and_ends_the_rollbacks(review):
    bank, model, history = review([["pay ada"], ["look eve"], "I will not."], REJECT)
    assert "User rejected" in history[2]
    assert history[3:] == ["look eve", "Error: no account 'eve'", "I will not."]
    assert (bank.paid, model.asked[-1]) == ([], history[:-1])


def test_a_repeat_is_not_put_to_the_person(review):
    bank, _, _ = review([["pay ada"], ["pay ada"], "Done."], APPROVE)
    assert bank.paid == ["ada"]


def test_an_edited_call_that_fails_stays(review):
    bank, _, history = review([["pay ada"], "It failed."], edit("eve"))
    assert (bank.ledger, history[1], len(history)) == (["pay eve"], "pay ada", 4)


def test_a_persons_own_answer_is_never_a_failure(review):
    answer = {"type": "respond", "message": "I paid."}
    _, _, history = review([["pay ada"], "Done."], answer, failed=lambda call, result: True)
    assert history == ["Go.", "pay ada", "I paid.", "Done."]
