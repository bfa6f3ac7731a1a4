"""`graph.fork` and `graph.alternatives`."""

import json
from copy import deepcopy

import hypothesis
import pytest
from hypothesis import strategies as st
from langchain_core.load import dumpd

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from support.scripts import ASKED, END, RETRY, VALLEY, Recording, Vectors, says, thread
from support.tools import CLOSING, OPENING, SKY, calling_model

QUESTION = {"question": "Who?"}
METHODS = {"paths": (create_gcot, GCoTSettings), "rounds": (create_recroll, RecRollSettings)}
both_methods = pytest.mark.parametrize("key", METHODS)


def stored(result):
    return json.loads(json.dumps(result, default=dumpd))


def build(key, backend, settings, **options):
    create, kind = METHODS[key]
    return create(backend, kind(**settings), embeddings=Vectors(), **options)


def test_alternatives_name_the_paths_that_took_them(gcot):
    graph = gcot()
    found = graph.alternatives(graph.invoke(QUESTION), position=0)
    assert [(one["text"], one["prob"], one["path"]) for one in found] == [
        (" Von", 0.6, 0),
        (" No", 0.3, 2),
        (" Maybe", 0.1, None),
    ]


def test_forks_are_added_last_and_move_the_vote():
    script = {**VALLEY, f" Maybe{ASKED}": " no", f" ball{ASKED}": " no"}
    graph = create_baseline(Recording(script), "greedy")
    result = graph.invoke(QUESTION)
    before = deepcopy(result)
    once = graph.fork(stored(result), position=3)
    twice = graph.fork(once, path=-1, position=0, text=" Maybe")
    assert [(p["text"], p["parent"], p["fork_position"]) for p in twice["paths"]] == [
        (" Von Miller plays hockey", None, None),
        (" Von Miller plays ball", 0, 4),
        (" Maybe", 1, 1),
    ]
    assert once["paths"][1]["probs"] == [0.6, 0.5, 0.15, 0.1]
    votes = [(one["answer"], one["vote_share"]) for one in (result, once, twice)]
    assert votes == [("yes", 1), ("yes", 1 / 2), ("no", 2 / 3)]
    added = twice["usage"]["generated_tokens"] - once["usage"]["generated_tokens"]
    assert added == twice["paths"][2]["generated_tokens"]
    assert (result, twice.keys()) == (before, before.keys())


@both_methods
def test_a_repeat_is_no_second_vote(key):
    graph = build(key, Recording(VALLEY), {})
    result = graph.invoke(QUESTION)
    forked = graph.fork(result, position=1, text=" Miller")
    assert (forked[key][-1]["text"], forked[key][-1]["weight"]) == (result[key][0]["text"], 0)
    assert forked["confidence"] == result["confidence"]


_SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
_CODE = {**says("A:", "```", "python\n", "x = "), "x = ": {"1": 0.6, "2": 0.4}, "1": "\n```"}
_CALL = {**says("A:", "<tool_call>", OPENING), OPENING: {"Oslo": 0.9, "Rome": 0.01}}
# The settings, the script, and the fork: its position, its text and its answer.
KINDS = {
    "text": ({"answer_format": "text"}, VALLEY, 1, " Trier", "Von Trier directs"),
    "code": ({"answer_format": "code"}, {**_CODE, "2": "\n```"}, 3, "3", "x = 3"),
    "labels": ({"labels": ["Von", "No"]}, VALLEY, 0, "No", "No"),
    "json": (
        {"response_schema": _SCHEMA},
        {"A:": '{"n": ', '{"n": ': {"1": 0.9, "2": 0.01}},
        1,
        "2",
        '{"n": 2}',
    ),
    "tools": (
        {"tools": [SKY]},
        {**_CALL, "Oslo": CLOSING, "Rome": CLOSING},
        2,
        "Rome",
        '[{"name": "sky", "arguments": {"city": "Rome"}}]',
    ),
}


@both_methods
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_answer_forks_after_it_was_stored(key, kind):
    context, script, position, text, answer = KINDS[kind]

    def graph():
        return build(key, (calling_model if kind == "tools" else Recording)(script), {})

    result = stored(graph().invoke(QUESTION, context=context))
    forked = graph().fork(result, position=position, text=text)
    assert (len(forked[key]), forked[key][-1]["answer"]) == (len(result[key]) + 1, answer)
    likeliest = graph().alternatives(result, position=position)[0]
    assert (likeliest["token_id"], likeliest["path"]) == (result[key][0]["token_ids"][position], 0)
    if kind in ("labels", "json", "tools"):
        with pytest.raises(ValueError, match=r"No label begins|The schema allows no answer"):
            graph().fork(result, position=position, text="Maybe")


@both_methods
def test_the_verifier_sees_the_fork_and_the_reply_is_replaced(key, saver):
    def verifier(*given):
        return (given[1]["answer"] if key == "paths" else given[0].answer) == "ok"

    backend = Recording({**VALLEY, f"?!{ASKED}": " ok"})
    graph = build(key, backend, {"reply": "answer"}, verifier=verifier, checkpointer=saver)
    result = graph.invoke({"messages": "Who?"}, thread())
    forked = graph.fork(result, position=1, text="?!")
    assert [message.text for message in forked["messages"]] == ["Who?", "ok"]
    assert graph.get_state(thread()).values["answer"] == result["answer"] != "ok"


def test_a_round_forks_after_its_trace_and_reruns_from_an_edited_summary(recroll):
    backend = Recording({**RETRY, "better]": "f", f"f{ASKED}": " 6"})
    graph = recroll(backend, traceback=lambda attempt: 1, feedback=lambda attempt: "notes")
    result = stored(graph.invoke(QUESTION, context={"max_rounds": 2}))
    rerun = graph.fork(result, path=0, summary="better")
    forked = graph.fork(
        graph.fork(rerun, path=1, position=1, text="f"), path=2, position=0, text="e"
    )
    assert [(one["kept_text"], one["text"], one["answer"]) for one in forked["rounds"][2:]] == [
        (" a\n\n[better]", "f", "6"),
        (" a\n\n[notes]", "d\n\nf", "6"),
        (" a\n\n[better]", "e", "5"),
    ]
    assert (rerun["answer"], rerun["stop_reason"]) == ("6", "forked")
    assert rerun["stack"] == [{"position": 1, "text": "better", "round": 1}]


def test_a_repaired_round_forks_as_a_whole_answer():
    backend = Recording({**_CODE, "2": " + 0\n```", "3": "\n```"})
    settings = RecRollSettings(answer_format="code", max_rounds=2)
    graph = create_recroll(backend, settings, verifier=lambda attempt: "3" in attempt.answer)
    result = graph.invoke(QUESTION)
    assert result["rounds"][1]["kept_text"].endswith("x = ")
    forked = graph.fork(result, path=1, position=1, text="3")
    assert (forked["answer"], forked["reasoning"]) == ("x = 23", "```python\nx = 23\n```")


@both_methods
def test_a_text_that_was_cut_off_goes_on_from_its_end(key):
    graph = build(key, Recording(says("A:", " a", " b", " c")), {"answer_format": "text"})
    result = graph.invoke(QUESTION, context={"max_new_tokens": 2})
    forked = graph.fork(result, position=2)
    assert (result[key][0]["text"], forked[key][-1]["text"]) == (" a b", " a b c")
    assert forked["prepared_task"] == result["prepared_task"]


@both_methods
def test_an_end_token_may_be_chosen(key):
    graph = build(key, Recording({"A:": " a", " a": {" b": 0.6, END: 0.4}}), {})
    forked = graph.fork(graph.invoke(QUESTION, context={"answer_format": "text"}), position=1)
    assert (forked[key][-1]["text"], forked[key][-1]["finish_reason"]) == (" a", "stop")
    with pytest.raises(ValueError, match="has been tried"):
        graph.fork(forked, position=1)


@both_methods
@hypothesis.settings(max_examples=8)
@hypothesis.given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.text("xy", min_size=1)), max_size=3)
)
def test_a_fork_keeps_its_start_and_every_earlier_text(key, forks):
    graph = build(key, Recording(VALLEY), {"k": 1} if key == "paths" else {"max_rounds": 1})
    result = graph.invoke(QUESTION)
    for path, position, text in forks:
        old = result[key]
        kept = old[path % len(old)]["tokens"][:position]
        result = graph.fork(result, path=path % len(old), position=len(kept), text=text)
        assert [one["text"] for one in result[key]] == [
            *(one["text"] for one in old),
            "".join(kept) + text,
        ]
        assert result[key][-1]["parent"] == path % len(old)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": 99, "position": 0}, "path must be an integer from -"),
        ({"position": 99}, r"position in that \w+ must be an integer from 0 to \d, not 99"),
        ({}, "position .* not None"),
        ({"position": 0, "text": 10**9}, "token ids are integers"),
        ({"position": 0, "text": "x" * 10**5}, "no room"),
        ({"position": 0, "summary": "a"}, "summary reruns a round"),
    ],
)
def test_what_does_not_fit_is_refused(create, options, message):
    graph = create()
    with pytest.raises(ValueError, match=message):
        graph.fork(graph.invoke(QUESTION), **options)


def test_a_result_of_another_graph_is_refused(gcot, recroll):
    result = gcot().invoke(QUESTION)
    same_words = Recording({**VALLEY, " Von": {" Miller": 0.05, " Trier": 0.9}})
    labelled = build("paths", Recording(VALLEY), {"labels": ["Von", "No"]}).invoke(QUESTION)
    for graph, given_result, message in [
        (gcot(Recording(RETRY)), result, "another model"),
        (gcot(same_words), result, "another model"),
        (recroll(), result, "forks rounds, and the result has none"),
        (gcot(), labelled, "decoded with labels"),
        (gcot(), {**result, "prepared_task": None}, "Ask the question again"),
    ]:
        with pytest.raises(ValueError, match=message):
            graph.alternatives(given_result, position=0)
