import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import ScriptedBackend
from support import plain
from support.scripts import ASKED, END, VALLEY, Recording, Vectors, both_ways, invoke, says


def run(script, call=invoke, **settings):
    backend = ScriptedBackend(script) if isinstance(script, dict) else script
    graph = create_gcot(backend, GCoTSettings.paper(**{"k": 1, **settings}), embeddings=Vectors())
    return call(graph, {"question": "Who?"})


def column(result, key):
    return [path[key] for path in result["paths"]]


@both_ways
def test_a_run_worked_by_hand(call):
    result = run(VALLEY, call, k=2)
    assert column(result, "ranks") == [[1, 1], [1, 2], [2]]
    assert column(result, "text") == [" Von Miller plays hockey", " Von Trier directs", " No"]
    assert column(result, "valley") == [3, 3, None]
    assert column(result, "answer") == ["yes", "no", "no"]
    assert column(result, "cluster") == [0, 1, 1]
    scores = [0.5, 0.4 * math.log(4, 5), 0.8 * math.log(2, 5)]
    assert column(result, "confidence") == pytest.approx(scores)
    fork = result["paths"][1]
    assert (fork["tokens"], fork["probs"]) == ([" Von", " Trier", " directs"], [0.6, 0.4, 1.0])
    assert fork["gaps"] == pytest.approx([0.3, 0.1, 1.0])
    assert (result["answer"], result["best_path"]) == ("no", 1)
    assert result["reasoning"] == " Von Trier directs"
    assert result["confidence"] == pytest.approx(sum(scores[1:]) / sum(scores))
    assert result["usage"] == {"prompt_tokens": 10, "generated_tokens": 11}


def test_the_parent_goes_on_from_where_its_valley_was_confirmed():
    backend = Recording(VALLEY)
    run(backend)
    assert sorted(c.removeprefix("Q: Who?\nA:") for c in backend.contexts if ASKED not in c) == [
        "",
        " Von",
        " Von Miller plays hockey",
        " Von Trier",
    ]


def test_forks_take_fibonacci_ranks_and_do_not_backtrack_again():
    others = {" Miller": 0.3, " Trier": 0.2, " c": 0.15, " d": 0.1, " e": 0.05}
    result = run({**VALLEY, " Von": others, " Trier": {" directs": 0.01}}, k_backtrack=4)
    assert column(result, "ranks") == [[1, 1], [1, 2], [1, 3], [1, 5]]
    assert column(result, "text")[1:] == [" Von Trier directs", " Von c", " Von e"]


@pytest.mark.parametrize(
    ("script", "limit", "reason"), [(VALLEY, 3, "length"), ({**VALLEY, " plays": END}, 9, "stop")]
)
def test_a_valley_at_the_last_token(script, limit, reason):
    result = run(script, max_new_tokens=limit)
    assert column(result, "text") == [" Von Miller plays", " Von Trier directs"]
    assert column(result, "finish_reason") == [reason, reason]


@pytest.mark.parametrize("limit", [3, 4, 20])
def test_a_base_model_stops_before_its_next_question(limit):
    script = {"?\nA:": "5", "5": "\n", "5\n": {"Q": 0.1}, "\nQ": ":", "\nQ:": " A: 9"}
    assert column(run(script, max_new_tokens=limit), "text") == ["5"]  # and "Q" is no valley


@pytest.mark.parametrize(
    ("tokens", "kept"),
    [
        (["\n", " 18", " eggs", ".\n", "more"], ["\n", " 18", " eggs"]),
        (["1", "2", "3", "4", "5"], ["1", "2", "3", "4"]),
        (["\n", "Q", ":", " next?"], []),
    ],
)
def test_where_an_answer_ends(tokens, kept):
    [path] = run({"A:": " x", **says(ASKED, *tokens)}, max_answer_tokens=4)["paths"]
    assert (path["answer_tokens"], path["answer"]) == (kept, "".join(kept).strip())


def test_when_all_answers_are_blank_the_first_path_is_returned():
    result = run({"A:": {" one": 0.6, " two": 0.4}, ASKED: " "}, k=2)
    assert (result["answer"], result["confidence"], result["clusters"]) == ("one", 0, [])
    assert (column(result, "confidence"), column(result, "cluster")) == ([0, 0], [None, None])


def test_an_end_token_as_the_first_token():
    result = run({ASKED: " 7"})
    assert (result["answer"], result["confidence"], column(result, "token_ids")) == ("7", 0, [[]])


def test_the_earlier_cluster_wins_a_tie():
    script = {"A:": {" p": 0.6, " q": 0.4}, f"p{ASKED}": " one", f"q{ASKED}": " two"}
    result = run(script, k=2)
    assert (result["answer"], result["confidence"]) == ("one", 0.5)


def test_branching_happens_inside_a_thinking_block():
    script = {"A:": {"<think>": 0.9, "No": 0.1}, "<think>": "\n", ">\n": {"Hm": 0.6, "So": 0.4}}
    assert column(run(script, k=2), "text") == ["Hm", "So"]


def test_a_rank_beyond_the_vocabulary(backend):
    with pytest.raises(ValueError, match=r"rank 377.*260.*largest k that works is 12"):
        run(backend, k=13)


@given(st.randoms(use_true_random=False))
def test_pausing_at_a_valley_finds_what_a_whole_path_shows(rng):
    def distribution():
        top = rng.choice([0.1, 0.15, 0.19, 0.5])
        return dict(zip(rng.sample([*"abcd\nQ:", END], 2), [top, top / 2], strict=True))

    script = {a + b: distribution() for a in "abcd\nQ:A" for b in "abcd\nQ:"}
    whole = run(script, k=2, delta=0, max_new_tokens=12)["paths"]
    result = run(script, k=2, max_new_tokens=12)
    parents = [path for path in result["paths"] if path["ranks"][1:] != [2]]
    assert [path["token_ids"] for path in parents] == [path["token_ids"] for path in whole]
    assert [path["valley"] for path in parents] == [plain.valley(path["probs"]) for path in whole]
    assert 0 <= result["confidence"] <= 1
