import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from pydantic import BaseModel

from backtrail.adapters import ReasoningMiddleware, as_tool
from backtrail.graphs import GCoTSettings, create_gcot
from support.agents import calling
from support.scripts import ASKED as ASKED_FOR
from support.scripts import Recording, Vectors, both_ways, thread

ASKED = {"messages": [{"role": "user", "content": "Who?"}]}


def look_up(name: str) -> str:
    """Finds a person."""
    return "a director"


def agent_with(graph, **options):
    middleware = [ReasoningMiddleware(graph)]
    return create_agent(calling("look_up", name="Von"), [look_up], middleware=middleware, **options)


@both_ways
def test_the_graph_answers_from_the_tools_results(create, call):
    graph = create()
    messages = call(agent_with(graph, system_prompt="Be brief."), ASKED)["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"]
    assert messages[-1].text.endswith(create().invoke(ASKED)["answer"])
    assert 1000 < messages[-1].usage_metadata["output_tokens"] < 2000
    assert graph.backend.contexts[0].startswith("Be brief.\nQ: Who?\n")
    assert graph.backend.contexts[0].endswith("Result of look_up: a director\nA:")


@pytest.mark.parametrize("is_async", [False, True])
def test_the_draft_stays_out_of_the_stream(gcot, is_async):
    agent, options = agent_with(gcot()), {"stream_mode": "messages", "subgraphs": True}

    async def collect():
        return [chunk async for chunk in agent.astream(ASKED, **options)]

    chunks = asyncio.run(collect()) if is_async else agent.stream(ASKED, **options)
    texts = [message.text for _, (message, _) in chunks]
    assert texts == ["", "a director", "Von Trier directs\n\nSo the answer is: no"]


def test_a_verifier_is_given_the_users_question_and_not_the_tools_result(gcot):
    asked = set()
    agent_with(gcot(verifier=lambda question, path: asked.add(question) or 1)).invoke(ASKED)
    assert asked == {"Who?"}


def test_two_turns_on_a_thread(gcot, saver):
    agent = agent_with(gcot(), checkpointer=saver)
    assert len(agent.invoke(ASKED, thread())["messages"]) == 4
    messages = agent_with(gcot(), checkpointer=saver).invoke(ASKED, thread())["messages"]
    assert (len(messages), messages[-1].response_metadata["answer"]) == (8, "no")


def test_structured_output_is_left_alone(gcot):
    class Person(BaseModel):
        name: str

    graph = gcot()
    options = {"middleware": [ReasoningMiddleware(graph)], "response_format": ToolStrategy(Person)}
    result = create_agent(calling("Person", name="Von"), **options).invoke(ASKED)
    assert (result["structured_response"], graph.backend.requests) == (Person(name="Von"), [])


@both_ways
def test_an_agent_calls_the_tool(recroll, call):
    agent = create_agent(calling("think_hard", question="Who?"), [as_tool(recroll())])
    assert call(agent, ASKED)["messages"][2].content.startswith("Answer: 5")


def settled(draft, answers, *, fact="nothing", question="Who?", **options):
    """The agent's last reply, when the graph's paths give `answers` with equal weight."""
    starts = {f" p{index}": 0.1 for index in range(len(answers))}
    script = {"A:": starts} | {s + ASKED_FOR: f" {a}" for s, a in zip(starts, answers, strict=True)}
    settings = GCoTSettings(k=len(answers), branching="consecutive")
    graph = create_gcot(Recording(script), settings, embeddings=Vectors(), **options)

    def look_up() -> str:
        """Finds a fact."""
        return fact

    model = calling("look_up")
    model.responses[1].content = draft
    agent = create_agent(model, [look_up], middleware=[ReasoningMiddleware(graph)])
    return agent.invoke({"messages": question})["messages"][-1].text, graph.backend.requests


@pytest.mark.parametrize(
    ("draft", "answers", "options", "reply"),
    [
        ("So 8 are left.", "7779", {}, "7"),
        ("So 8 are left.", "7778", {}, "So 8 are left."),
        ("So 8 are left.", "7765", {}, "So 8 are left."),
        ("So 8 are left.", "7", {}, "So 8 are left."),
        ("Of 12, 7 are left.", "7777", {}, "Of 12, 7 are left."),
        ("There are 12.", "7777", {"fact": '{"pears": 12}'}, "There are 12."),
        ("It is Leeds.", ["York"] * 3, {"fact": "Leeds"}, "It is Leeds."),
        ("So 8 are left.", "7888", {"verifier": lambda _, path: path["answer"] == "7"}, "7"),
        ("It is 7, as 12 less 5 is 2 and 5.", "7777", {}, "It is 7, as 12 less 5 is 2 and 5."),
        ("It ships Tuesday.", ["Monday"] * 3, {"fact": '{"day": "Tuesday"}'}, "It ships Tuesday."),
        ("By 7 May, in 4 days.", ["2 items"] * 3, {"fact": "7 May, 2"}, "By 7 May, in 4 days."),
        ("Of 12, 8 are left.", "7777", {"fact": "12"}, "7"),
        ("Done.", ["I call the tool x"] * 3, {}, "Done."),
        ("", "7", {}, "7"),
    ],
)
def test_the_draft_is_replaced_only_on_evidence(draft, answers, options, reply):
    assert settled(draft, answers, **options)[0] == reply


def test_conversation_is_left_to_the_agent():
    reply, requests = settled("Any time.", ["\nRoses\nare red"] * 9, question="Thanks!")
    assert (reply, len(requests)) == ("Any time.", 2)  # the trial's reply and answer
