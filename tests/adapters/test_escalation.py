"""`ChatReasoner` hands a doubtful turn to another model, or to a person."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from backtrail.adapters import ChatReasoner
from backtrail.graphs import create_gcot
from backtrail.llm_backends import ScriptedBackend
from support.scripts import both_ways, says, thread
from support.tools import SKY, calling_model

PLAIN = {"answer_format": "text", "grounding": "off"}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Hosted(GenericFakeChatModel):
    """Notes its prompts and tools."""

    asked: list = []  # noqa: RUF012

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools, **options)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.asked.append((messages, options))
        return super()._generate(messages)


def hosted(*replies):
    return Hosted(messages=iter(replies), asked=[])


def small(other, backend=None, **settings):
    script = {"Easy?\nA:": " Oslo", "A:": {" Oslo": 0.4, " Rome": 0.35}}
    graph = create_gcot(backend or ScriptedBackend(script))
    return ChatReasoner(graph=graph, min_probability=0.8, escalate_to=other, **PLAIN, **settings)


@both_ways
def test_only_a_doubtful_turn_is_handed_over_with_its_instructions(call):
    model = small(other := hosted("Rome"), system_prompt="Be brief.")
    sure, unsure = call(model, "Easy?"), call(model, "Hard?")
    assert (sure.text, sure.response_metadata["escalated"]) == ("Oslo", False)
    assert (unsure.text, unsure.response_metadata["escalated"]) == ("Rome", True)
    assert unsure.response_metadata["confidence"] is None
    assert unsure.usage_metadata["output_tokens"] > 0
    [(prompt, _)] = other.asked
    assert [(one.type, one.text) for one in prompt] == [("system", "Be brief."), ("human", "Hard?")]


def test_another_reasoner_gets_the_labels_and_gives_its_own_confidence():
    larger = ChatReasoner(graph=create_gcot(ScriptedBackend({"A:": " Rome"})))
    reply = small(larger, labels=["Oslo", "Rome"]).invoke("Hard?")
    assert (reply.text, reply.response_metadata["answer_format"]) == ("Rome", "labels")
    assert reply.response_metadata["confidence"] > 0.9


@pytest.mark.parametrize(("said", "text"), [("**rome**.", "Rome"), ("Paris", "Oslo")])
def test_the_reply_is_always_one_of_the_labels(said, text):
    reply = small(hosted(said), labels=["Oslo", "Rome"]).invoke("Hard?")
    assert (reply.text, reply.response_metadata["abstained"]) == (text, text == "Oslo")


@pytest.mark.parametrize(
    ("said", "n"), [('```json\n{"n": 9}\n```', 9), ('{"n": "x"}', 1), ('{"n": 9', 1), ("No.", 1)]
)
def test_an_object_always_fits_its_schema(said, n):
    backend = ScriptedBackend({'"n": ': {"1": 0.4, "2": 0.35}, **says("1", "}")})
    assert small(hosted(said), backend).with_structured_output(SCHEMA).invoke("Hard?") == {"n": n}


def test_an_agent_runs_the_other_models_call_and_streams_each_reply_once():
    def sky(city: str) -> str:
        """Looks up the weather."""
        return f"Rain in {city}"

    call = {"name": "sky", "args": {"city": "Rome"}, "id": "1"}
    other = hosted(AIMessage("", tool_calls=[call]), "It rains.")
    backend = calling_model({"A:": {"Sunny": 0.55, "<tool_call>": 0.45}})
    agent = create_agent(
        small(other.model_copy(update={"disable_streaming": True}), backend), [sky]
    )
    streamed = [one for one, _ in agent.stream({"messages": "Sky?"}, stream_mode="messages")]
    assert [one.text for one in streamed] == ["", "Rain in Rome", "It rains."]
    prompt, options = other.asked[1]
    assert prompt[1].tool_calls[0]["id"] == prompt[2].tool_call_id
    assert options["tools"][0]["function"]["name"] == SKY["function"]["name"]


def test_a_stream_never_shows_the_draft():
    assert "".join(one.text for one in small(hosted("Rome")).stream("Hard?")) == "Rome"
    agent = create_agent(small(hosted("Rome it is")))
    streamed = agent.stream({"messages": "Hard?"}, stream_mode="messages")
    assert "".join(one.text for one, _ in streamed) == "Rome it is"


@both_ways
@pytest.mark.parametrize(("given", "text"), [(True, "Oslo"), ("rome", "Rome")])
def test_a_person_accepts_or_replaces_the_reply_and_is_asked_again_after_a_slip(call, given, text):
    model = small("interrupt", labels=["Oslo", "Rome"])
    agent = create_agent(model, checkpointer=InMemorySaver())
    [paused] = call(agent, {"messages": "Hard?"}, config=thread())["__interrupt__"]
    assert (paused.value["question"], paused.value["reply"]) == ("Hard?", "Oslo")
    [again] = call(agent, Command(resume="Paris"), config=thread())["__interrupt__"]
    assert "one of ['Oslo', 'Rome']" in again.value["error"]
    reply = call(agent, Command(resume=given), config=thread())["messages"][-1]
    assert (reply.text, reply.response_metadata["abstained"]) == (text, False)


@both_ways
def test_a_person_accepts_the_draft_that_they_saw_though_the_model_has_changed_its_mind(call):
    prompts = iter(["Left.", "Right."])
    script = {"A:": {" Oslo": 0.4, " Rome": 0.35}}
    model = small("interrupt", ScriptedBackend(script | {"Right.\nQ: Hard?\nA:": " Paris"}))
    changing = dynamic_prompt(lambda request: next(prompts))
    agent = create_agent(model, middleware=[changing], checkpointer=InMemorySaver())
    [paused] = call(agent, {"messages": "Hard?"}, config=thread())["__interrupt__"]
    reply = call(agent, Command(resume=True), config=thread())["messages"][-1]
    assert reply.text == paused.value["reply"] == "Oslo"
    assert small(None, model.graph.backend).invoke([("system", "Right."), "Hard?"]).text == "Paris"


def test_an_object_that_was_cut_off_is_handed_over_and_otherwise_still_an_error():
    def ask(said):
        model = small(hosted(said), ScriptedBackend({'"n": ': "1"}), max_new_tokens=2)
        return model.with_structured_output(SCHEMA).invoke("Hard?")

    assert ask('{"n": 9}') == {"n": 9}
    with pytest.raises(ValueError, match="did not finish"):
        ask("No.")


def test_a_malformed_call_does_not_replace_the_draft():
    broken = AIMessage("On it.", invalid_tool_calls=[{"name": "sky", "args": "{", "id": "1"}])
    assert small(hosted(broken)).invoke("Hard?").text == "Oslo"


def test_it_needs_a_threshold_and_a_graph_to_interrupt():
    with pytest.raises(ValueError, match="set min_probability"):
        ChatReasoner(graph=create_gcot(ScriptedBackend({})), escalate_to="interrupt")
    with pytest.raises(ValueError, match="inside a graph"):
        small("interrupt").invoke("Hard?")


def test_a_response_cache_tells_the_other_models_apart():
    models = [small("interrupt"), small(hosted()), small(None)]
    assert len({model._get_llm_string() for model in models}) == 3
