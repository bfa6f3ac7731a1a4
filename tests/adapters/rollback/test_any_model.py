"""What the middleware guarantees with any chat model: errors are shown, and nothing repeats."""

from json import JSONDecodeError

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    before_model,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, field_validator

from backtrail.adapters import RollbackMiddleware
from backtrail.adapters.rollback.history import with_only
from support.agents import ToolCaller
from support.bank import Bank, Playing, told
from support.scripts import both_ways

GO = {"messages": "Go."}
THREAD = {"configurable": {"thread_id": "1"}}
NO_EVE = "Error: no account 'eve'"


def run(*replies, **options):
    bank, model = Bank(), Playing(replies=list(replies))
    return bank, model, told(bank.agent(model, **options).invoke(GO)["messages"])


@both_ways
def test_a_failed_call_is_shown_and_stays_in_the_history(call):
    model = Playing(replies=[["pay eve"], ["pay ada"], "Done."])
    state = call(Bank().agent(model), GO)
    history = ["Go.", "pay eve", NO_EVE, "pay ada", "paid ada", "Done."]
    assert told(state["messages"]) == history
    assert model.asked == [history[:1], history[:3], history[:5]]
    assert [step["calls"][0]["outcome"] for step in state["rollback"]["steps"]] == [
        "failed",
        "done",
    ]


def test_an_agent_that_never_fails_is_left_alone():
    _, model, history = run(["look ada"], ["pay ada"], "Done.")
    assert history == ["Go.", "look ada", "found ada", "pay ada", "paid ada", "Done."]
    assert model.asked == [history[:1], history[:3], history[:5]]


@pytest.mark.parametrize("made", ["pay ada", "look ada", "pay eve"])
def test_a_repeat_is_never_run_however_the_model_insists(made):
    bank, _, history = run([made])
    assert bank.ledger == [made]
    assert history[:2] == ["Go.", made]
    assert history[3].startswith("The agent was stopped")


def test_a_repeat_gets_a_note_and_its_tokens_are_counted():
    model = Playing(replies=[["pay ada"], ["pay ada"], "Done."])
    messages = Bank().agent(model).invoke(GO)["messages"]
    assert told(messages) == ["Go.", "pay ada", "paid ada", "Done."]
    assert "has been called already" in model.asked[-1][-1]
    assert messages[-1].usage_metadata["output_tokens"] == 2


def test_repeats_are_dropped_from_parallel_calls():
    bank, _, history = run(["pay ada", "pay ada"], ["pay ada", "pay bob"], "Done.")
    assert bank.paid == ["ada", "bob"]
    assert history == ["Go.", "pay ada", "paid ada", "pay bob", "paid bob", "Done."]


def test_after_a_change_a_read_or_a_failed_call_may_be_made_again():
    made = ["look ada", "pay eve", "enrol eve", "look ada", "pay eve"]
    bank, _, _ = run(*([one] for one in made), "Done.")
    assert (bank.ledger, bank.paid) == (made, ["eve"])


def test_the_user_may_ask_for_the_same_again():
    bank, model = Bank(), Playing(replies=[["pay ada"], "Done."] * 2)
    agent = bank.agent(model, checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD)
    state = agent.invoke({"messages": "Again."}, THREAD)
    assert (bank.paid, len(state["rollback"]["steps"])) == (["ada", "ada"], 1)


def test_a_change_is_remembered_after_its_messages_are_trimmed():
    @before_model
    def keep_one_step(state, runtime):
        return {"messages": [RemoveMessage(id=one.id) for one in state["messages"][1:-2]]}

    bank, _, _ = run(["pay ada"], ["pay bob"], ["pay ada"], "Done.", before=[keep_one_step])
    assert bank.paid == ["ada", "bob"]


def test_a_change_in_a_history_that_was_given_is_not_repeated():
    made = AIMessage("", tool_calls=[{"name": "pay", "args": {"who": "ada"}, "id": "old"}])
    bank = Bank()
    agent = bank.agent(Playing(replies=[["pay ada"], "Done."]))
    state = agent.invoke({"messages": ["Go.", made, ToolMessage("paid", tool_call_id="old")]})
    assert (bank.ledger, state["messages"][-1].text) == ([], "Done.")


async def _nobody(call, result):
    return "Not that one." if result.text == "found ada" else None


@both_ways
@pytest.mark.parametrize(
    ("failed", "said"),
    [(_nobody, "Not that one."), (lambda call, _: call["args"]["who"] == "ada", "found ada")],
)
def test_the_user_says_what_else_is_a_failure(call, failed, said):
    model = Playing(replies=[["look ada"], ["look bob"], "Done."])
    state = call(Bank().agent(model, failed=failed), GO)
    first, second = (step["calls"][0] for step in state["rollback"]["steps"])
    assert (first["outcome"], first["error"], second["outcome"]) == ("failed", said, "done")


def test_an_unknown_tool_and_bad_arguments_are_failures():
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    model = Playing(replies=[["halve x"], ["double x"], ["pay ada"], "Done."])
    agent = create_agent(model, [double, Bank().pay], middleware=[RollbackMiddleware()])
    state = agent.invoke(GO)
    assert [s["calls"][0]["outcome"] for s in state["rollback"]["steps"]][:2] == ["failed"] * 2


def send(who: str) -> str:
    """Send a letter."""
    if who == "eve":
        raise TimeoutError
    return "sent"


def test_an_exception_that_may_follow_a_change_is_raised_unless_it_is_named():
    def history(*others, **options):
        model = Playing(replies=[["send eve"], ["send ada"], "Done."])
        agent = create_agent(model, [send], middleware=[RollbackMiddleware(**options), *others])
        return told(agent.invoke(GO)["messages"])

    with pytest.raises(TimeoutError):
        history()
    for shown in (history(catch=TimeoutError), history(ToolErrorMiddleware(lambda *_: "Late."))):
        assert shown[1::2] == ["send eve", "send ada", "Done."]


def test_a_success_that_other_middleware_objects_to_is_not_taken_for_a_failure():
    @wrap_tool_call
    def withhold(request, handler):
        return handler(request).model_copy(update={"status": "error", "content": "Withheld."})

    @wrap_tool_call
    def crash(request, handler):
        raise ValueError(handler(request).text)

    assert run(["pay ada"], "Done.", after=[withhold])[1].asked[1][1:] == ["pay ada", "Withheld."]
    with pytest.raises(ValueError, match="paid ada"):
        run(["pay ada"], "Done.", after=[crash])


def test_studio_can_read_the_stacks_schema_and_cannot_give_it_as_input():
    agent = Bank().agent(Playing(replies=["Done."]))
    assert "rollback" in agent.get_output_jsonschema()["properties"]
    assert "rollback" not in agent.get_input_jsonschema()["properties"]


def test_a_result_that_changes_the_state_stays():
    def jot(who: str, runtime: ToolRuntime) -> Command:
        """Jot a name down."""
        return Command(update={"messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})

    middleware = [RollbackMiddleware(read_only=[jot], failed=lambda call, result: True)]
    agent = create_agent(Playing(replies=[["jot ada"], "Done."]), [jot], middleware=middleware)
    assert told(agent.invoke(GO)["messages"]) == ["Go.", "jot ada", "ok", "Done."]


def test_a_structured_reply_is_written_with_the_error_in_sight():
    class Report(BaseModel):
        who: str

    model = Playing(replies=[["pay eve"], ["Report nobody"]])
    options = {"middleware": [RollbackMiddleware()], "response_format": ToolStrategy(Report)}
    state = create_agent(model, [Bank().pay], **options).invoke(GO)
    assert (state["structured_response"].who, model.asked[-1][-1]) == ("nobody", NO_EVE)


def test_a_providers_own_copies_of_a_dropped_call_go_too():
    calls = [{"name": "pay", "args": {}, "id": id} for id in "ab"]
    blocks = [{"type": "text", "text": "Paying."}, *({"type": "tool_use", "id": id} for id in "ab")]
    extra = {"tool_calls": [{"id": "a"}, {"id": "b"}]}
    message = AIMessage(blocks, tool_calls=calls, additional_kwargs=extra)
    kept = with_only(message, message.tool_calls[:1])
    assert (kept.content, kept.additional_kwargs) == (blocks[:2], {"tool_calls": [{"id": "a"}]})


@pytest.mark.parametrize(
    "options",
    [
        {"read_only": "look"},
        {"read_only": [3]},
        {"failed": "error"},
        {"catch": KeyboardInterrupt},
        {"max_rollbacks": -1},
        {"min_probability": 25},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        RollbackMiddleware(**options)


def test_a_call_that_the_tool_would_get_in_the_same_form_is_a_repeat():
    paid = []

    def pay(who: int) -> str:
        """Pay into an account."""
        paid.append(who)
        return "paid"

    model = Playing(replies=[["pay 5"], ["pay 05"], "Done."])
    create_agent(model, [pay], middleware=[RollbackMiddleware()]).invoke(GO)
    assert paid == [5]


def test_a_reply_that_a_tool_cannot_read_is_no_sign_that_nothing_changed():
    def post(who: str) -> str:
        """Post a letter."""
        raise JSONDecodeError("Expecting value", "<html>", 0)

    def run(**options):
        model = Playing(replies=[["post ada"], "Done."])
        return create_agent(model, [post], middleware=[RollbackMiddleware(**options)]).invoke(GO)

    with pytest.raises(JSONDecodeError):
        run()
    assert run(catch=JSONDecodeError)["rollback"]["steps"][0]["calls"][0]["outcome"] == "failed"


def payments(steps, *, schema=None, error=None, others=(), call_id=None):
    """Returns the payments that an agent made, and those in its history. The first may raise."""
    made = []

    def pay(who: str, amount: int = 1, runtime: ToolRuntime = None) -> str:
        """Pay a person."""
        if who == "nobody":
            raise ValueError("There is no such person.")
        made.append(who)
        if error and len(made) == 1:
            raise error
        return "paid"

    tool = StructuredTool.from_function(pay, args_schema=schema, handle_tool_error=True)
    replies = [
        AIMessage(
            "", tool_calls=[{"name": "pay", "args": a, "id": call_id or f"{i}{a}"} for a in step]
        )
        for i, step in enumerate(steps)
    ]
    model = ToolCaller(responses=[*replies, AIMessage("Done.")])
    agent = create_agent(model, [tool], middleware=[RollbackMiddleware(), *others])
    messages = agent.invoke(GO)["messages"]
    return made, [
        call["args"]["who"] for one in messages for call in getattr(one, "tool_calls", [])
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"error": ToolException("No reply in 30 seconds.")},
        {"error": TimeoutError("No reply."), "others": [ToolRetryMiddleware(max_retries=0)]},
        {"error": KeyError("receipt")},
        {"error": ValueError("The subagent failed.")},
    ],
)
def test_a_change_that_may_have_happened_stays_and_is_not_repeated(options):
    steps = [[{"who": who}] for who in ("ada", "Ada", "bob", "ada")]
    assert payments(steps, **options) == (["ada", "bob"], ["ada", "bob"])


def test_a_timeout_that_names_its_target_is_not_repeated_after_another_payment():
    steps = [[{"who": who}] for who in ("ada", "bob", "ada")]
    assert payments(steps, error=ToolException("Paying ada timed out."))[0] == ["ada", "bob"]


class Payment(BaseModel, arbitrary_types_allowed=True):
    who: str
    runtime: ToolRuntime

    @field_validator("who")
    @classmethod
    def lower(cls, who):
        return who.lower()


AS_IN_MCP = {"properties": {"who": {"type": "string"}, "amount": {"type": "integer", "default": 1}}}


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([[{"who": "ann"}], [{"who": "ann", "amount": 1}]], {"schema": AS_IN_MCP}),
        ([[{"who": "Ann"}], [{"who": "ann"}]], {"schema": Payment}),
        ([[{"who": "ann"}, {"who": "nobody"}], [{"who": "ann"}]], {"call_id": "0"}),
        ([[{"who": "nobody"}, {"who": "ann"}], [{"who": "ann"}]], {"call_id": "0"}),
    ],
)
def test_a_change_is_made_once_however_it_is_spelt(steps, options):
    assert payments(steps, **options)[0] == ["ann"]


@both_ways
@pytest.mark.parametrize(("then", "last"), [(["pay ada"], "paid ada"), ("Sorry.", "Sorry.")])
def test_the_error_of_a_tool_that_returns_directly_is_not_the_answer(call, then, last):
    pay = StructuredTool.from_function(Bank().pay, return_direct=True)
    agent = create_agent(
        Playing(replies=[["pay eve"], then]), [pay], middleware=[RollbackMiddleware()]
    )
    history = told(call(agent, GO)["messages"])
    assert (history[1:3], history[-1]) == (["pay eve", NO_EVE], last)


def test_a_subagents_stack_does_not_replace_its_parents():
    bank = Bank()

    def task(who: str, runtime: ToolRuntime) -> Command:
        """Hand work to a subagent, and copy its state back as deepagents does."""
        state = bank.agent(Playing(replies=[[f"look {who}"], "Found."])).invoke(GO)
        result = ToolMessage("Found.", tool_call_id=runtime.tool_call_id)
        return Command(update={**state, "messages": [result]})

    model = Playing(replies=[["pay ada"], ["task ada", "task bob"], ["pay ada"], "Done."])
    state = create_agent(model, [bank.pay, task], middleware=[RollbackMiddleware()]).invoke(GO)
    assert bank.paid == ["ada"]
    assert [s["calls"][0]["outcome"] for s in state["rollback"]["steps"]] == [
        "done",
        "done",
        "repeat",
    ]
