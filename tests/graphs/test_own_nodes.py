"""Users' own nodes, in place of ours and between them."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from openai import InternalServerError

from backtrail.adapters import ChatReasoner
from backtrail.experiments import evaluate
from backtrail.graphs import (
    GCoTSettings,
    ReasoningGraph,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.nodes import (
    BranchOutput,
    BranchState,
    GCoTNodes,
    GCoTOutput,
    GCoTState,
    ReasoningInput,
    RecRollNodes,
    RecRollOutput,
    RecRollState,
)
from backtrail.views import show
from support.endpoint import CITY, WEATHER, assistant, serving, user
from support.quiz import QUIZ, methods
from support.scripts import RETRY, VALLEY, Recording, Vectors, both_ways, thread

QUESTION = {"question": "Who?"}
NODES = {
    "gcot": ["prepare", "explore", "branch", "backtrack", "extract_answer", "review", "cluster"],
    "recroll": ["prepare", "generate", "traceback", "criteria", "feedback", "finish"],
}


# Left alone, GCoT's paths say yes, no and no, and RecRoll's rounds 4 and then 5.
SWAPS = [
    ("gcot", "prepare", lambda state: {"prompt": "Say it: Von Miller plays"}, "yes"),
    ("gcot", "explore", lambda job: {"answered": [{"text": " Von Miller plays hockey"}]}, "yes"),
    ("gcot", "branch", lambda job: {"drafts": [{"text": " Von Miller plays hockey"}]}, "yes"),
    ("gcot", "backtrack", lambda job: {"drafts": [{"text": " Von hockey"}]}, "yes"),
    ("gcot", "extract_answer", lambda job: {"answered": [{"answer": "Von"}]}, "Von"),
    ("gcot", "review", lambda state: {"wave": [], "answered": yes_only(state)["answered"]}, "yes"),
    ("gcot", "cluster", lambda state: {"answer": "yes"}, "yes"),
    ("recroll", "prepare", lambda state: {"prompt": "Say it: ]", "headline": "Mine."}, "5"),
    ("recroll", "generate", lambda state: {"current": {"text": " a\n\nb\n\nc"}}, "4"),
    ("recroll", "traceback", lambda state: {"rollback_to": min(2, len(state["trace"]))}, "5"),
    ("recroll", "criteria", lambda state: {"stop_reason": "criteria"}, "4"),
    ("recroll", "feedback", lambda state: {"summary": "mine"}, "5"),
    ("recroll", "finish", lambda state: {"answer": state["history"][0]["answer"]}, "4"),
]


def yes_only(state):
    return {"answered": [path for path in state["answered"] if path["answer"] == "yes"]}


def test_every_node_is_swapped():
    assert [swap[:2] for swap in SWAPS] == [(m, name) for m in NODES for name in NODES[m]]


@pytest.mark.parametrize(("method", "name", "node", "answer"), SWAPS)
def test_a_swapped_node_as_a_chat_model_and_in_a_picture(request, method, name, node, answer):
    graph = request.getfixturevalue(method)().with_node(node, instead_of=name)
    model = ChatReasoner(graph=graph, reply="answer")
    reply = model.invoke("Who?")
    assert (reply.text, reply.response_metadata["answer"]) == (answer, answer)
    assert reply.usage_metadata["output_tokens"] > 0
    assert asyncio.run(model.ainvoke("Who?")).text == answer
    assert "".join(chunk.text for chunk in model.stream("Who?")) == answer
    result = graph.invoke(QUESTION)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert result.keys() == request.getfixturevalue(method)().invoke(QUESTION).keys()
    assert answer in show(result)._repr_html_()


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(("method", "name"), [(m, name) for m in NODES for name in NODES[m]])
def test_an_inserted_node_that_changes_nothing(request, method, name, side):
    seen, plain = [], request.getfixturevalue(method)()

    def echo(state):
        seen.append(state)
        return state

    graph = plain.with_node(echo, **{side: name}).with_node(lambda state: None, **{side: name})
    assert graph.invoke(QUESTION) == plain.invoke(QUESTION)
    assert seen
    assert len(graph.invoke({"messages": "Who?"})["messages"]) == 2
    is_drawn = "echo" in {key.split(":")[-1] for key in graph.get_graph(xray=True).nodes}
    assert is_drawn == (name not in ("branch", "backtrack", "extract_answer"))
    assert "echo" not in plain.nodes


@pytest.mark.parametrize(("method", "name"), [(m, name) for m in NODES for name in NODES[m]])
def test_a_node_that_only_calls_ours(request, method, name):
    plain = request.getfixturevalue(method)()
    nodes = {**dict(plain.get_subgraphs()).get("explore", plain).nodes, **plain.nodes}
    graph = plain.with_node(lambda state: nodes[name].bound.invoke(state), instead_of=name)
    assert graph.invoke(QUESTION) == plain.invoke(QUESTION)


def test_traceback_and_feedback_take_effect_and_the_verifier_still_runs(recroll):
    graph = recroll(verifier=lambda attempt: attempt.answer == "5")
    graph = graph.with_node(lambda state: {"rollback_to": 2}, instead_of="traceback")
    graph = graph.with_node(lambda state: {"summary": "mine"}, instead_of="feedback")
    first, second = graph.invoke(QUESTION, context={"criteria": "verified"})["rounds"]
    assert second["kept_text"] == " a\n\nb\n\n[mine]"
    assert [one["verdict"]["score"] for one in (first, second)] == [0, 1]


def test_a_nodes_text_gets_the_models_probabilities_and_the_verifiers_score(gcot):
    graph = gcot(verifier=lambda question, path: path["answer"] == "Trier")
    written = {"answered": [{"text": " Von Trier directs", "answer": "Trier"}, {"text": " No"}]}
    paths = graph.with_node(lambda job: written, instead_of="explore").invoke(QUESTION)["paths"]
    assert [(p["probs"], p["answer"], p["verifier_score"]) for p in paths[:2]] == [
        ([0.6, 0.4, 1.0], "Trier", 1.0),
        ([0.3], "no", 0.0),
    ]
    assert paths[0]["answer_probs"] == [0.4]


@both_ways
def test_a_filter_of_answered(gcot, call):
    plain = gcot().invoke(QUESTION)
    result = call(gcot().with_node(yes_only, before="cluster"), QUESTION)
    assert ([path["answer"] for path in result["paths"]], result["answer"]) == (["yes"], "yes")
    assert result["usage"] == plain["usage"]


def test_new_paths_are_added_and_an_edit_in_place_is_checked_again(gcot):
    def mend(state):
        for path in state["answered"]:
            path["answer"] = path["answer"].upper()
        return {"answered": state["answered"]}

    graph = gcot(verifier=lambda question, path: path["answer"].isupper())
    graph = graph.with_node(lambda state: {"answered": [{"text": " No"}]}, before="cluster")
    paths = graph.with_node(mend, before="cluster").invoke(QUESTION)["paths"]
    assert [path["ranks"] for path in paths] == [[1, 1], [1, 2], [2], [3]]
    assert {(path["answer"], path["verifier_score"]) for path in paths} == {("YES", 1), ("NO", 1)}


def own_wiring(*last):
    nodes = GCoTNodes(Recording(VALLEY), GCoTSettings.paper(k=2), embeddings=Vectors())
    branch = StateGraph(BranchState, GCoTSettings, output_schema=BranchOutput)
    for name in ("branch", "backtrack", "extract_answer"):
        branch.add_node(name, getattr(nodes, name))
    branch.add_conditional_edges(START, nodes.enter_branch)
    branch.add_conditional_edges("branch", nodes.after_branch, ["backtrack", "extract_answer"])
    branch.add_conditional_edges("backtrack", nodes.after_backtrack, ["extract_answer"])
    search = StateGraph(
        GCoTState, GCoTSettings, input_schema=ReasoningInput, output_schema=GCoTOutput
    )
    search.add_node("prepare", nodes.prepare).add_edge(START, "prepare")
    search.add_sequence([("explore", branch.compile()), ("review", nodes.review)])
    search.add_sequence([(name, node or nodes.cluster) for name, node in last])
    search.add_conditional_edges("prepare", nodes.after_prepare, ["explore"])
    ends = {"explore": "explore", "cluster": last[0][0]}
    search.add_conditional_edges("review", nodes.after_review, ends)
    return search.compile()


def adopted(compiled):
    return ReasoningGraph.of(compiled, Recording(VALLEY), GCoTSettings.paper(k=2))


def test_wiring_by_hand_is_completed_too():
    def shortest_wins(state):
        path = min(state["answered"], key=lambda path: len(path["text"]))
        return {"answer": path["answer"], "reasoning": path["text"]}

    graph = adopted(own_wiring(("cluster", shortest_wins)))
    assert ChatReasoner(graph=graph, reply="answer").invoke("Who?").text == "no"
    result = graph.invoke(QUESTION)
    assert (result["best_path"], result["reasoning"]) == (2, " No")
    assert "Trier" in show(result)._repr_html_()
    assert graph.with_node(yes_only, before="cluster").invoke(QUESTION)["answer"] == "yes"


def test_a_filter_in_wiring_by_hand():
    compiled = own_wiring(("keep", yes_only), ("cluster", None))
    assert adopted(compiled).invoke(QUESTION)["answer"] == "yes"
    with pytest.raises(ValueError, match=r"'answered' holds a path twice.*ReasoningGraph\.of"):
        compiled.invoke(QUESTION)


@pytest.mark.parametrize("place", ["instead_of", "after"])
def test_the_confidence_is_that_of_the_nodes_answer(gcot, place):
    plain = gcot().invoke(QUESTION)

    def replied(**update):
        graph = gcot().with_node(lambda state: update, **{place: "cluster"})
        result = graph.invoke({"messages": "Who?"}, context={"reply": "own"})
        [_, reply] = result["messages"]
        assert reply.response_metadata["confidence"] == result["confidence"]
        assert result["usage"] == plain["usage"]
        return reply.text, pytest.approx(result["confidence"])

    assert replied(answer="yes") == ("Von Miller plays hockey", 1 - plain["confidence"])
    assert replied(answer="NO") == ("NO", plain["confidence"])
    assert replied(answer="Perhaps") == ("Perhaps", 0)
    assert replied(answer="Perhaps", confidence=0.25) == ("Perhaps", 0.25)


def test_a_later_node_keeps_what_an_earlier_one_chose(create):
    last = NODES[create().name][-1]
    graph = create().with_node(lambda _: {"abstained": True}, after=last)
    graph = graph.with_node(lambda _: {"answer": "Mine", "confidence": 0.5}, after=last)
    reply = ChatReasoner(graph=graph, reply="answer").invoke("Who?")
    assert reply.text == "Mine"
    assert reply.response_metadata.items() >= {"abstained": True, "confidence": 0.5}.items()


def test_a_node_that_changes_the_answer_of_ours_changes_the_reply(gcot):
    ours = gcot().nodes["cluster"].bound
    graph = gcot().with_node(lambda s: {**ours.invoke(s), "answer": "yes"}, instead_of="cluster")
    assert ChatReasoner(graph=graph, reply="answer").invoke("Who?").text == "yes"


def test_a_thread_and_a_parent_get_one_reply_a_turn(gcot, saver):
    def shout(state):
        return {**state, "answer": state["answer"].upper()}

    graph = gcot(checkpointer=saver).with_node(shout, after="cluster")
    for _ in range(2):
        result = graph.invoke({"messages": "Who?"}, thread(), context={"reply": "answer"})
    assert [message.text for message in result["messages"]] == ["Who?", "NO"] * 2
    inner = gcot().with_node(shout, after="cluster")
    parent = StateGraph(MessagesState).add_node("think", inner).add_edge(START, "think").compile()
    assert [m.text[-2:] for m in parent.invoke({"messages": "Who?"})["messages"]] == ["o?", "NO"]


def test_the_server_sends_only_what_the_last_node_lets_through():
    def redact(state):
        return {"answer": state["answer"].replace("welcome", "***")}

    graph = create_baseline(assistant(), "greedy", GCoTSettings(answer_format="text"))
    graphs = {
        "redacted": graph.with_node(redact, after="cluster"),
        "bare": graph.with_node(lambda _: {"messages": [AIMessage("Hi.")]}, after="cluster"),
        "prompted": graph.with_node(lambda _: {"prompt": "Thanks!\nA:"}, before="prepare"),
    }
    assert graphs["redacted"].fixed == graph.fixed
    replies = {"redacted": "You are ***.", "bare": "Hi.", "prompted": "You are welcome."}
    with serving(graphs) as client:
        for name, text in replies.items():
            ask = {"model": name, "messages": user("Thanks!")}
            assert client.chat.completions.create(**ask).choices[0].message.content == text
            chunks = client.chat.completions.create(**ask, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
        body = {"model": "redacted", "prompt": "Thanks!\nA:"}
        done = client.post("/completions", body=body, cast_to=object)
        assert done["choices"][0]["text"] == "You are ***."


@pytest.mark.parametrize("create", [create_gcot, create_recroll])
def test_objects_and_calls(create):
    last = NODES[create(assistant()).name][-1]
    graph = create(assistant()).with_node(lambda _: {"answer": '{"city": "Oslo"}'}, after=last)
    assert ChatReasoner(graph=graph).with_structured_output(CITY).invoke("?") == {"city": "Oslo"}
    assert graph.invoke(QUESTION, context={"response_schema": CITY})["fields"] == {}
    with pytest.raises(ValueError, match=f"'after_{last}' returned a bad 'answer'.*one of the la"):
        graph.invoke(QUESTION, context={"labels": ["Maybe", "No"]})
    with pytest.raises(ValueError, match="bad 'answer': the answer does not fit the schema"):
        graph.invoke(QUESTION, context={"response_schema": {"type": "integer"}})

    def to_rome(state):
        return {"tool_calls": [{**c, "args": {"city": "Rome"}} for c in state["tool_calls"]]}

    model = ChatReasoner(graph=create(assistant()).with_node(to_rome, after=last))
    [call] = model.bind_tools([WEATHER]).invoke("Is it cold in Oslo?").tool_calls
    assert call["args"] == {"city": "Rome"}


def test_evaluate_scores_and_records_the_node(tmp_path):
    def last_path(state):
        return {"answer": max(state["answered"], key=lambda path: path["ranks"])["answer"]}

    plain = methods()["gcot"]
    results = evaluate({"it": plain.with_node(last_path, instead_of="cluster")}, QUIZ, out=tmp_path)
    assert list(results.to_pandas().answer) == list("1224")
    assert list(results.to_pandas().confidence.round(2)) == [1, 0.67, 0.67, 0.33]
    assert "Accuracy" in show(results)._repr_html_()
    with pytest.raises(ValueError, match="node of your own"):
        results.rescore("it", tau=0.5)
    with pytest.raises(ValueError, match="node instead_of cluster"):
        evaluate({"it": plain.with_node(yes_only, instead_of="cluster")}, QUIZ, out=tmp_path)


def test_a_node_before_prepare_may_add_to_the_input_or_replace_it():
    backend = Recording(VALLEY)
    graph = create_baseline(backend, "greedy")
    graph.with_node(lambda _: {"passages": ["Ada did."]}, before="prepare").invoke(QUESTION)
    assert any("Ada did." in text and "Who?" in text for text in backend.contexts)

    def reword(state):
        return {"messages": [HumanMessage("Who else?", id=state["messages"][-1].id)]}

    graph.with_node(reword, before="prepare").invoke({"messages": "Who?"})
    assert backend.contexts[-1].startswith("Q: Who else?")


def test_a_node_may_be_async_take_the_runtime_add_a_key_and_interrupt(gcot, saver):
    class Noted(GCoTState):
        note: str

    async def note(state: Noted, runtime: Runtime):
        return {"note": f"k={runtime.context.k}"}

    def approve(state: Noted):
        return {"answer": interrupt(state["note"])}

    graph = gcot(checkpointer=saver).with_node(note, after="prepare")
    graph = graph.with_node(approve, instead_of="cluster")
    [paused] = graph.invoke(QUESTION, thread(), context={"k": 2})["__interrupt__"]
    assert paused.value == "k=2"
    assert graph.invoke(Command(resume="yes"), thread())["best_path"] == 0
    runnable = gcot().with_node(RunnableLambda(yes_only), before="cluster")
    assert [result["answer"] for result in runnable.batch([QUESTION] * 2)] == ["yes"] * 2


def test_a_review_sends_the_branches_that_it_chooses():
    graph = create_gcot(Recording(VALLEY), GCoTSettings(k=3, wave_size=1), embeddings=Vectors())
    graph = graph.with_node(lambda state: {"wave": state["queued"][-1:]}, instead_of="review")
    assert {path["ranks"][0] for path in graph.invoke(QUESTION)["paths"]} == {1, 2, 3}


def test_a_node_may_stop_a_run_go_on_with_it_or_rewrite_a_round(recroll):
    def rounds(node, **place):
        result = recroll().with_node(node, **place).invoke(QUESTION, context=context)
        return [(one["round"], one["text"], one["answer"]) for one in result["rounds"]]

    context = {"max_rounds": 4, "criteria": "stable"}
    assert len(rounds(lambda _: {"stop_reason": "criteria"}, after="criteria")) == 1
    assert len(rounds(lambda _: {"stop_reason": "criteria"}, after="feedback")) == 1
    assert [one[0] for one in rounds(lambda _: {"stop_reason": None}, after="criteria")] == [
        1,
        2,
        3,
        4,
    ]
    rewritten = rounds(lambda s: {"current": {**s["current"], "text": "b\n\nc"}}, after="generate")
    assert rewritten == [(1, "b\n\nc", "4"), (2, "b\n\nc", "4")]


@pytest.mark.parametrize("form", ["short", "code"])
@pytest.mark.parametrize(("name", "node"), [swap[1:3] for swap in SWAPS if swap[0] == "recroll"])
def test_swaps_under_the_default_policies(form, name, node):
    backend = Recording({**RETRY, " a\n\n": {"b\n\n": 0.6, "d\n\n": 0.4}})
    settings = RecRollSettings(answer_format=form, max_rounds=3)
    graph = create_recroll(backend, settings, verifier=lambda attempt: (0, "Not so."))
    rounds = graph.with_node(node, instead_of=name).invoke(QUESTION)["rounds"]
    assert [one["round"] for one in rounds] == list(range(1, len(rounds) + 1))
    assert {one["verdict"]["score"] for one in rounds} == {0}


@pytest.mark.parametrize(
    ("method", "name", "update", "cause"),
    [
        ("gcot", "cluster", {"answer": 21}, "bad 'answer': it should be a valid string, not 21"),
        ("gcot", "cluster", {"anwser": "21"}, "'anwser', which is no key.*Did you mean 'answer'"),
        ("gcot", "cluster", {"reasoning": ""}, "must write 'answer', and wrote 'reasoning'"),
        ("gcot", "cluster", "21", "must return a dict of state keys, not '21'"),
        ("gcot", "cluster", {"answer": "", "confidence": 7}, "bad 'confidence'.*equal to 1"),
        ("gcot", "cluster", {"answer": "", "messages": [7]}, "bad 'messages'"),
        ("gcot", "review", {"wave": [], "answered": []}, "bad 'answered': it is empty"),
        ("gcot", "review", {"wave": [{}]}, "bad 'wave': a path lacks its text"),
        ("gcot", "branch", {"drafts": [{"text": None}]}, r"drafts\[0\]\['text'\] should be a"),
        ("gcot", "branch", {"drafts": [{}]}, "bad 'drafts': a path lacks its text"),
        ("gcot", "branch", {"drafts": [{"text": "x" * 9000}]}, "9000 tokens, and there is room"),
        ("gcot", "backtrack", {"drafts": []}, "bad 'drafts': a fork must give one path, not 0"),
        ("gcot", "extract_answer", {"answered": [{"probs": []}]}, "differ in length"),
        ("gcot", "extract_answer", {"answered": []}, None),
        ("gcot", "prepare", {"task": {"question": "?"}}, r"task\['from_messages'\] is missing"),
        ("recroll", "generate", {"current": {"answer": "4"}}, "lacks the round's text"),
        ("recroll", "traceback", {"rollback_to": 9}, "bad 'rollback_to': it must be from 0 to 3"),
        ("recroll", "criteria", {"stop_reason": True}, "bad 'stop_reason'.*'criteria'"),
        ("recroll", "feedback", {"summary": "x" * 9000}, "bad 'summary'.*too many"),
        ("recroll", "feedback", None, "must write 'summary', and wrote nothing"),
    ],
)
def test_a_bad_update_names_the_node_and_the_key(request, method, name, update, cause):
    graph = request.getfixturevalue(method)().with_node(lambda _: update, instead_of=name)
    with pytest.raises(ValueError, match=f"The node '{name}' .*{cause}" if cause else "no path"):
        graph.invoke(QUESTION)


def test_a_bad_place_is_refused_at_once(gcot):
    with pytest.raises(ValueError, match=r"no node 'vote'\. It has prepare, .*extract_answer"):
        gcot().with_node(yes_only, before="vote")
    with pytest.raises(TypeError, match="Name one node"):
        gcot().with_node(yes_only, before="cluster", after="review")
    with pytest.raises(TypeError, match="must be a function"):
        gcot().with_node("cluster", instead_of="cluster")


def test_a_fork_by_hand_goes_through_the_users_nodes(create):
    last = NODES[create().name][-1]
    graph = create().with_node(lambda state: {"answer": f"<{state['answer']}>"}, after=last)
    result = graph.invoke(QUESTION)
    forked = graph.fork(result, path=0, position=1, text=" Trier")
    key = "paths" if last == "cluster" else "rounds"
    plain = create().fork(create().invoke(QUESTION), path=0, position=1, text=" Trier")
    assert (len(forked[key]), forked["answer"]) == (len(result[key]) + 1, f"<{plain['answer']}>")


def test_recroll_wired_by_hand(recroll):
    def take_notes(state: RecRollState):
        return {"summary": f"I answered {state['current']['answer']}"}

    ours = recroll()
    nodes = RecRollNodes(ours.backend, ours.settings)
    loop = StateGraph(
        RecRollState, RecRollSettings, input_schema=ReasoningInput, output_schema=RecRollOutput
    )
    loop.add_sequence([(name, getattr(nodes, name)) for name in NODES["recroll"][:4]])
    loop.add_sequence([take_notes, ("feedback", nodes.feedback)]).add_node("finish", nodes.finish)
    loop.add_edge(START, "prepare").add_conditional_edges("feedback", nodes.after_feedback)
    loop.add_conditional_edges(
        "criteria", nodes.after_criteria, {"feedback": "take_notes", "finish": "finish"}
    )
    result = ReasoningGraph.of(loop.compile(), ours.backend, ours.settings).invoke(QUESTION)
    assert (result["rounds"][0]["summary"], result["answer"]) == ("I answered 4", "5")


def marked(state):
    return {"answered": [{**path, "answer": path["answer"] + "!"} for path in state["answered"]]}


@pytest.mark.parametrize(
    ("place", "node"),
    [
        ({"before": "cluster"}, marked),
        ({"before": "cluster"}, lambda state: {"answered": [{"text": " No"}]}),
        ({"after": "prepare"}, lambda state: {"wave": [{"text": " Von"}]}),
        ({"instead_of": "review"}, lambda state: {"wave": [], **marked(state)}),
    ],
)
def test_a_fork_leaves_the_older_paths_as_the_users_nodes_made_them(gcot, place, node):
    graph = gcot().with_node(node, **place)
    result = graph.invoke(QUESTION)
    once = graph.fork(result, position=2, text=" No")
    twice = graph.fork(once, position=1, text=" No")
    *old, first, second = [(path["text"], path["answer"]) for path in twice["paths"]]
    assert old == [(path["text"], path["answer"]) for path in result["paths"]]
    no = "no!" if old[0][1].endswith("!") else "no"
    assert (first, second) == ((" Von Miller No", no), (" Von No", no))


@pytest.mark.parametrize(("method", "name", "node", "answer"), SWAPS)
def test_a_swapped_node_takes_a_fork_or_is_named(request, method, name, node, answer):
    graph = request.getfixturevalue(method)().with_node(node, instead_of=name)
    result = graph.invoke(QUESTION)
    if name in ("explore", "backtrack", "generate", "review"):
        with pytest.raises(ValueError, match=f"node '{name}' .*(must go on from|drops the fork)"):
            graph.fork(result, position=0, text=" No")
    else:
        forked = graph.fork(result, position=0, text=" No")
        assert (forked.get("paths") or forked["rounds"])[-1]["text"].startswith(" No")


def test_a_fork_shows_a_node_the_conversation_and_the_context(gcot):
    seen = []

    def look(state, runtime: Runtime):
        seen.append(([message.text for message in state["messages"]], runtime.context.k))

    graph = gcot().with_node(look, before="cluster")
    forked = graph.fork(graph.invoke({"messages": "Who?"}, context={"k": 1}), position=0)
    assert seen == [(["Who?"], 1)] * 2
    assert [message.type for message in forked["messages"]] == ["human", "ai"]


def test_a_misspelt_key_of_a_path_and_a_negative_rollback(gcot, recroll):
    def answering(**path):
        return gcot().with_node(lambda job: {"answered": [path]}, instead_of="extract_answer")

    with pytest.raises(ValueError, match="'anser' must be spelt 'answer'"):
        answering(anser="5").invoke(QUESTION)
    assert answering(answer="5", answered_by="me").invoke(QUESTION)["answer"] == "5"
    graph = recroll().with_node(lambda state: {"rollback_to": -1}, instead_of="traceback")
    with pytest.raises(ValueError, match=r"'rollback_to'.*from 0 to 3 segments, not -1"):
        graph.invoke(QUESTION)


def test_an_edit_of_parsed_changes_the_answer():
    settings = GCoTSettings(response_schema={"type": "array", "items": {"type": "integer"}})
    graph = create_gcot(Recording({"A:": " [1]"}), settings)
    result = graph.with_node(lambda state: {"parsed": [2]}, after="cluster").invoke(QUESTION)
    assert (result["answer"], result["parsed"], result["confidence"]) == ("[2]", [2], 0)


def test_a_client_is_not_told_what_a_broken_node_returned(gcot):
    graph = gcot().with_node(lambda state: ["secret"], before="cluster")
    with serving({"mine": graph}) as client, pytest.raises(InternalServerError) as caught:
        client.chat.completions.create(model="mine", messages=user("Who?"))
    assert "secret" not in str(caught.value)
