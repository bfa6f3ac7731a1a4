import gzip
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import ScriptedBackend
from backtrail.nodes import GCoTNodes, GCoTState
from backtrail.nodes.gcot.review import paths_in_flight
from backtrail.nodes.gcot.weights import sureness
from support.scripts import ASKED, VALLEY, Vectors, both_ways, thread

QUESTION = {"question": "Who?"}


def graph(answers, sure=1.0, **options):
    """One equally likely branch for each answer, which the model gives with probability `sure`."""
    starts = [f" p{letter}" for letter in "abcdefghij"[: len(answers)]]
    script = {"A:": dict.fromkeys(starts, 0.1)}
    script |= {s + ASKED: {f" {a}": sure} for s, a in zip(starts, answers, strict=True)}
    settings = GCoTSettings(k=len(answers), answer_format="short")
    return create_gcot(ScriptedBackend(script), settings, embeddings=Vectors(), **options)


@both_ways
@pytest.mark.parametrize(
    ("answers", "sure", "decoded"),
    [
        ("7788888888", 1.0, 2),  # a lead of 2 is over 0.4 * 4
        ("7777777777", 0.7, 5),  # 1.4 is not
        ("1777788888", 1.0, 5),
        ("1277377888", 1.0, 8),  # with two branches left, 0.8 is enough
        ("1234567890", 1.0, 10),
    ],
)
def test_branches_follow_while_the_vote_is_open(call, answers, sure, decoded):
    result = call(graph(answers, sure), QUESTION)
    assert [path["ranks"] for path in result["paths"]] == [[n + 1] for n in range(decoded)]
    assert result["saved"]["branches"] == 10 - decoded


@pytest.mark.parametrize(
    ("context", "decoded"),
    [
        ({"early_stop": False}, 10),
        ({"ranks": [1, 2, 3]}, 3),
        ({"ranks": [1, 2, 3], "early_stop": True}, 2),
        ({"max_paths": 10}, 10),
        ({"wave_size": 4}, 4),
        ({"wave_size": 1, "early_stop": True}, 2),
        ({"wave_margin": 0.6}, 5),
        ({"wave_margin": 0.6, "wave_size": 1}, 3),
        ({"wave_size": 4, "early_stop": False}, 10),
    ],
    ids=str,
)
def test_the_settings_of_the_waves(context, decoded):
    assert len(graph("7" * 10).invoke(QUESTION, context=context)["paths"]) == decoded


def test_answers_that_a_verifier_rejects_settle_nothing():
    checked = graph("7777777877", verifier=lambda _, path: path["answer"] == "8")
    assert checked.invoke(QUESTION)["answer"] == "8"


@pytest.mark.parametrize(("early_stop", "paths"), [(None, 3), (False, 4)])
def test_only_the_first_wave_forks(early_stop, paths):
    script = {**VALLEY, "A:": {" No": 0.5, " Maybe": 0.3, " Von": 0.2}, f"Maybe{ASKED}": " yes"}
    settings = GCoTSettings(k=3, early_stop=early_stop, wave_margin=1, backtracking="valley")
    result = create_gcot(ScriptedBackend(script), settings, embeddings=Vectors()).invoke(QUESTION)
    assert len(result["paths"]) == paths


@pytest.mark.parametrize(
    ("settings", "paths"),
    [({}, 1), ({"delta": 0.3}, 2), ({"backtracking": "valley"}, 2), ({"delta": 0.2}, 1)],
)
def test_a_path_forks_only_on_request(settings, paths):
    search = create_gcot(ScriptedBackend(VALLEY), embeddings=Vectors())
    assert len(search.invoke(QUESTION, context={"k": 1, **settings})["paths"]) == paths


def test_working_outweighs_a_guess_and_a_wrong_sum():
    texts = {" It is 9.": 9, " 3 + 4 = 8": 8, " 3 + 4 = 7": 7}
    script = {"A:": dict.fromkeys(texts, 0.25)} | {t + ASKED: f" {n}" for t, n in texts.items()}
    search = create_gcot(ScriptedBackend(script), embeddings=Vectors())
    result = search.invoke(QUESTION, context={"k": 3, "early_stop": False})
    weights = [path["weight"] / result["paths"][2]["weight"] for path in result["paths"]]
    assert (result["answer"], weights) == ("7", pytest.approx([0.3, 0.3, 1]))


@given(st.text("123", min_size=1, max_size=10))
def test_an_early_stop_decodes_the_first_paths_of_the_full_search(answers):
    search = graph(answers)
    early, full = (search.invoke(QUESTION, context={"early_stop": on}) for on in (True, False))
    texts = [path["text"] for path in early["paths"]]
    assert texts == [path["text"] for path in full["paths"]][: len(texts)]
    assert early["usage"]["generated_tokens"] <= full["usage"]["generated_tokens"]


def test_a_users_own_wiring_without_the_review_is_refused():
    nodes = GCoTNodes(graph("7" * 10).backend)
    own = StateGraph(GCoTState, GCoTSettings).add_node("prepare", nodes.prepare)
    own.add_edge(START, "prepare").add_node("explore", lambda job: {})
    own.add_conditional_edges("prepare", nodes.after_prepare, ["explore"])
    with pytest.raises(ValueError, match=r"lacks GCoTNodes\.review"):
        own.compile().invoke(QUESTION)


@pytest.mark.parametrize(
    ("settings", "paths"),
    [({}, 3), ({"k": 2}, 2), ({"wave_size": 4}, 4), ({"early_stop": False}, 10)],
    ids=str,
)
def test_an_evaluation_is_told_how_narrow_the_waves_are(settings, paths):
    assert paths_in_flight(GCoTSettings(**settings)) == paths


def test_it_resumes_between_waves(saver):
    paused = graph("1777788888", checkpointer=saver)
    paused.invoke(QUESTION, thread(), interrupt_after=["review"])
    assert paused.invoke(None, thread()) == graph("1777788888").invoke(QUESTION)


def test_paths_that_format_8_paused_for_early_stop_are_finished(saver):
    sample = Path(__file__).parents[1] / "samples" / "checkpoints-8-paused.sql.gz"
    saver.conn.executescript(gzip.decompress(sample.read_bytes()).decode())
    script = {"A:": {" 0.1;": 0.5, " 1.1;": 0.4}, f" 0.12;{ASKED}": " 7", f" 1.12;{ASKED}": " 7"}
    script |= {f" {i}.{n};": f" {i}.{n + 1};" for i in (0, 1) for n in range(1, 12)}
    settings = GCoTSettings(k=2, max_new_tokens=40, early_stop=True)
    search = create_gcot(
        ScriptedBackend(script), settings, embeddings=Vectors(), checkpointer=saver
    )
    assert len(saver.get(thread())["channel_values"]["paused"]) == 2
    result = search.invoke(None, thread())
    assert (result["answer"], [len(path["tokens"]) for path in result["paths"]]) == ("7", [12, 12])


@pytest.mark.parametrize(
    ("reasoning", "answer", "expected"),
    [
        ({"It is ": 0.5, "1": 0.4, "2": 0.5, ", so 12": 1.0}, "12", 0.2),
        ({"120 or ": 0.1, "12.0": 0.9}, "12 pens", 0.9),
        ({"Of 8, ": 0.1, "5": 0.6}, "5 of 8", 0.6),  # the question gave the 8
        ({"ANN ": 0.9, "Lee": 0.4}, "Ann Lee", math.sqrt(0.9 * 0.4)),
        ({"No idea": 0.1}, "12", 0.3),  # first written after the template
        ({"No idea": 0.1}, "", 1.0),
    ],
)
def test_sureness_is_the_answers_probability_at_first_mention(reasoning, answer, expected):
    path = {"tokens": list(reasoning), "probs": list(reasoning.values()), "answer": answer}
    path |= {"answer_tokens": [answer], "answer_probs": [0.3]}
    assert sureness("What is left of 8?", path) == pytest.approx(expected)


def test_a_sure_answer_outvotes_two_guesses():
    script = {"A:": {" a": 0.3, " b": 0.3, " c": 0.3}, " a": {" 7": 0.3}, " b": {" 7": 0.3}}
    script |= {" c": " 8", f"7{ASKED}": " 7", f"8{ASKED}": " 8"}
    settings = GCoTSettings(k=3, prior_power=0, early_stop=False)
    search = create_gcot(ScriptedBackend(script), settings, embeddings=Vectors())
    answers = [search.invoke(QUESTION, context={"prior": p})["answer"] for p in ("sure", "likely")]
    assert answers == ["8", "7"]
