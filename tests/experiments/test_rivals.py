import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langgraph.graph import START, MessagesState, StateGraph

from backtrail.experiments import evaluate, load_results, load_task
from backtrail.experiments.rivals import Rival
from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.views import show
from support.quiz import QUIZ, SCRIPT, methods
from support.scripts import Recording


def knows_two(question):
    return {"a": 1, "b": "It is 2."}.get(question)


async def knows_two_later(question):
    return knows_two(question)


def an_agent():
    def reply(state):
        return {"messages": AIMessage(str(knows_two(state["messages"][-1].text)))}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()


def a_chat_model():
    usage = {"input_tokens": 3, "output_tokens": 5, "total_tokens": 8}
    replies = [AIMessage(text, usage_metadata=usage) for text in ("1", "1 + 1 = 2", "9", "9")]
    return FakeMessagesListChatModel(responses=replies)


@pytest.mark.parametrize(
    "rival", [knows_two, knows_two_later, RunnableLambda(knows_two), an_agent(), a_chat_model()]
)
def test_any_rival_is_scored_stored_and_drawn(rival, tmp_path):
    evaluate({**methods(), "mine": rival}, QUIZ, out=tmp_path)
    results = load_results(tmp_path)
    mine = results.summary().loc["mine"]
    assert (mine.score, mine.failed, mine.seconds > 0) == (0.5, 0, True)
    assert "mine" in show(results)._repr_html_()


def test_tokens_and_confidence_are_what_a_rival_reports():
    def told(question):
        return {"answer": "1", "confidence": 0.25, "usage": {"generated_tokens": 7}}

    rows = evaluate({"chat": a_chat_model(), "told": told, "mute": knows_two}, QUIZ).to_pandas()
    first = rows[rows.id == 0].set_index("method")
    assert (list(first.tokens.fillna(-1)), first.confidence["told"]) == ([5, 7, -1], 0.25)


def test_a_rivals_error_costs_one_question_and_is_tried_again(tmp_path):
    asked = []

    def flaky(question):
        asked.append(question)
        if asked == ["a", "b"]:
            raise TimeoutError("no reply")
        return knows_two(question)

    assert list(evaluate(flaky, QUIZ, out=tmp_path).summary().failed) == [1]
    assert list(evaluate(flaky, QUIZ, out=tmp_path).summary().score) == [0.5]
    assert asked == list("abcdb")


def test_a_changed_rival_is_not_resumed(tmp_path):
    evaluate({"mine": knows_two}, QUIZ, out=tmp_path)
    with pytest.raises(ValueError, match="mine"):
        evaluate({"mine": lambda question: "1"}, QUIZ, out=tmp_path)


def prompted(words):
    return ChatPromptTemplate([("user", words + " {q}")]) | a_chat_model()


def in_a_function(chain):
    return lambda question: chain.invoke({"q": question})


@pytest.mark.parametrize(
    "create",
    [
        lambda words: create_agent(a_chat_model(), [], system_prompt=words),
        lambda words: {"q": RunnablePassthrough()} | prompted(words),
        lambda words: {"q": lambda question: words} | prompted("Say"),
        lambda words: a_chat_model().with_fallbacks([a_chat_model().bind(user=words)]),
        lambda words: in_a_function(prompted(words)),
    ],
)
def test_a_change_deep_in_a_rival_is_noticed_and_use_is_no_change(create, tmp_path):
    used = create("Be brief.")
    evaluate({"mine": used}, load_task(QUIZ, limit=2), out=tmp_path)
    for same in (used, create("Be brief.")):
        assert list(evaluate({"mine": same}, QUIZ, out=tmp_path).summary().failed) == [0]
    with pytest.raises(ValueError, match="mine"):
        evaluate({"mine": create("Be slow.")}, QUIZ, out=tmp_path)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.with_retry(),
        lambda model: model.with_fallbacks([a_chat_model() | StrOutputParser()]),
        lambda model: model.bind(stop=["x"]) | StrOutputParser(),
    ],
)
def test_a_chat_model_sees_the_tasks_shots_and_tools(wrap, monkeypatch):
    seen = []

    class Listening(FakeMessagesListChatModel):
        def _generate(self, messages, *args, tools=None, **options):
            seen.append(([message.text for message in messages], tools))
            return super()._generate(messages, *args, **options)

    monkeypatch.setattr(
        FakeMessagesListChatModel, "bind_tools", lambda self, tools: self.bind(tools=len(tools))
    )
    rival, task = wrap(Listening(responses=[AIMessage("1")])), load_task(QUIZ, shots=1)
    evaluate(rival, task)
    assert seen[0] == (["a", "1", "b"], None)
    tool = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    asyncio.run(Rival(rival).answer(task[0], {"tools": [tool]}))
    assert seen[-1] == (["b"], 1)


def test_a_wrapped_graph_and_plain_dicts_are_understood():
    def as_dicts(question):
        return {"messages": [{"role": "assistant", "content": str(knows_two(question))}]}

    def counted(question):
        return {"answer": knows_two(question), "usage": {"completion_tokens": 7}}

    table = evaluate([methods()["gcot"].with_retry(), as_dicts, counted], QUIZ).summary()
    assert (list(table.score), table.tokens["counted"]) == ([0.5] * 3, 7)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (iter("12"), "not a stream"),
        ({"answer": "1", "confidence": 90}, "from 0 to 1"),
        (AIMessage("1", response_metadata={"confidence": "high"}), "from 0 to 1"),
    ],
)
def test_what_is_no_answer_fails_with_its_cause(output, cause):
    rows = evaluate({**methods(), "mine": lambda question: output}, QUIZ).to_pandas()
    assert all(cause in error for error in rows[rows.method == "mine"].error)


def test_what_cannot_answer_is_refused():
    with pytest.raises(TypeError, match="'mine' to a str"):
        evaluate({"mine": "gpt"}, QUIZ)


@pytest.mark.parametrize(
    ("prompt", "asked"), [("Think.", "a {b}\n\nThink."), ("Do {question} {now}", "Do a {b} {now}")]
)
def test_a_prompt_is_a_setting_of_a_method(prompt, asked):
    backend = Recording(SCRIPT)
    greedy = create_baseline(backend, "greedy", GCoTSettings(user_prompt=prompt))
    greedy.invoke({"question": "a {b}"})
    assert backend.contexts[0] == f"Q: {asked}\nA:"
