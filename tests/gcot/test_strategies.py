import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import ScriptedBackend
from support.scripts import ASKED, END, VALLEY, Recording, Vectors, both_ways, invoke, says


def run(script, settings=None, call=invoke, **functions):
    backend = ScriptedBackend(script) if isinstance(script, dict) else script
    functions.setdefault("embeddings", Vectors())
    graph = create_gcot(backend, GCoTSettings.paper(**settings or {}), **functions)
    return call(graph, {"question": "Who?"})


def column(result, key):
    return [path[key] for path in result["paths"]]


def voters(*ballots):
    """One one-token path per (answer, gap), with first probabilities 1/2, 1/4 and so on."""
    script = {"A:": {f" p{i}": 0.5 ** (i + 1) for i in range(len(ballots))}}
    for i, (answer, gap) in enumerate(ballots):
        script[f" p{i}{ASKED}"] = {f" {answer}": gap}
    return script, {"k": len(ballots), "branching": "consecutive"}


def vote(ballots, settings=None, **functions):
    script, base = voters(*ballots)
    return run(script, {**base, **(settings or {})}, **functions)


LETTERS = {"A:": {letter: 0.5 ** (i + 1) for i, letter in enumerate("abcdef")}}


@pytest.mark.parametrize(
    ("settings", "functions", "texts"),
    [
        ({"k": 4}, {}, "abce"),
        ({"k": 4}, {"branching": "consecutive"}, "abcd"),
        ({"ranks": [6, 2]}, {}, "bf"),
        ({"k": 2}, {"branching": lambda k: [k, 2 * k]}, "bd"),
    ],
)
def test_ranks(settings, functions, texts):
    assert "".join(column(run(LETTERS, settings, **functions), "text")) == texts


def test_branching_at_a_later_step_is_not_undone_by_backtracking():
    result = run(VALLEY, {"k": 2, "branch_step": 2})
    assert column(result, "text") == [" Von Miller plays hockey", " Von Trier directs"]
    assert column(run(LETTERS, {"k": 1, "branch_step": 5}), "text") == ["a"]


def test_sampled_paths_are_seeded_and_stay_beside_their_forks():
    coin = {"": {"h": 0.5, "t": 0.3, "e": 0.2}}
    settings = {"k": 4, "branching": "sampled", "max_new_tokens": 9, "backtracking": "late"}
    first, again, other = (run(coin, {**settings, "seed": seed}) for seed in (1, 1, 2))
    assert column(first, "text") == column(again, "text") != column(other, "text")
    assert column(first, "ranks")[:4] == [[1], [1, 1], [1, 2], [2]]
    parent, fork = first["paths"][0], first["paths"][2]
    assert fork["text"] == (parent["text"][: fork["valley"] - 2] + "t").ljust(9, "h")
    assert set("".join(column(run(coin, {**settings, "top_k": 2}), "text"))) == {"h", "t"}


# Two branches, p and q, with valleys at tokens 3, 6 and 8. Rank 2 is always "x".
DIPS = {
    "A:": {"p": 0.6, "q": 0.4},
    **{
        before: {token: prob, "x": prob / 2}
        for before, token, prob in zip(
            "pq2345678", "223456789", [0.6, 0.6, 0.1, 0.6, 0.6, 0.1, 0.6, 0.05, 0.6], strict=True
        )
    },
}


@both_ways
def test_several_backtracking_points(call):
    result = run(DIPS, {"k": 1, "backtrack_points": 2}, call)
    assert column(result, "ranks") == [[1, 1, 1], [1, 1, 2], [1, 2]]
    assert column(result, "text") == ["p23456789", "p234x", "px"]


@pytest.mark.parametrize(
    ("budget", "forks"), [(2, []), (3, ["px"]), (5, ["p234x", "px", "qx"])], ids=str
)
def test_a_path_budget_goes_to_earlier_valleys_first(budget, forks):
    result = run(DIPS, {"k": 2, "backtrack_points": 3, "max_paths": budget})
    assert [text for text in column(result, "text") if "x" in text] == forks


def test_a_budget_that_does_not_bind_changes_nothing():
    assert run(VALLEY, {"k": 3, "max_paths": 99}) == run(VALLEY, {"k": 3})


def test_other_backtracking_rules():
    def valleys(settings, **functions):
        return column(run(DIPS, {"k": 1, "delta": 0, **settings}, **functions), "valley")

    assert valleys({"backtracking": "none", "delta": 0.2}) == [None]
    assert valleys({"backtracking": "late"}) == [8, 8]
    assert valleys({}, backtracking=lambda probs: [len(probs)]) == [9, 9]
    drawn = {valleys({"backtracking": "random", "seed": seed})[0] for seed in range(30)}
    assert drawn == set(range(3, 10))


def test_scores():
    script = {"A:": {" x": 0.7, " y": 0.2}, " x": " z", ASKED: {" x": 0.4}, f"{ASKED} x": END}

    def scores(scoring):
        return column(run(script, {"k": 2}, scoring=scoring), "confidence")

    assert scores("length_gap") == pytest.approx([0.4, 0.4 * math.log(2, 3)])
    assert scores("gap") == [0.4, 0.4]
    assert scores("span_align") == scores("span_align_mean") == pytest.approx([0.9, 0])
    assert scores("count") == [1, 1]
    assert scores(lambda path, paths: len(path["tokens"]) / len(paths)) == [1, 0.5]


@pytest.mark.parametrize(
    ("prior", "weights"),
    [
        ("likely", [0.2, 0.15]),
        ("early", [0.4, 0.6 / math.sqrt(2)]),
        ("likely_early", [0.2, 0.15 / math.sqrt(2)]),
    ],
)
def test_priors_weigh_the_vote_and_leave_the_confidence(prior, weights):
    result = vote([("one", 0.4), ("two", 0.6)], {"prior": prior, "prior_power": 1})
    assert column(result, "confidence") == [0.4, 0.6]
    assert column(result, "weight") == pytest.approx(weights)
    assert result["confidence"] == pytest.approx(max(weights) / sum(weights))


def test_the_power_of_the_likely_prior():
    result = vote([("one", 0.4), ("two", 0.6)], {"prior": "likely"})
    assert column(result, "weight") == pytest.approx([0.4 / 2**4, 0.6 / 4**4])


def test_answers_that_are_alike_only_in_the_questions_words_stay_apart():
    answers = [f"The first mayor of the town was {name}." for name in ("Ames", "Ruiz", "Mr Ames")]
    vectors = dict.fromkeys(answers, (1, 1)) | {"Ames": (1, 0), "Mr Ames": (1, 0), "Ruiz": (0, 1)}
    script, base = voters(*((answer, 0.5) for answer in answers))
    settings = GCoTSettings(**base, early_stop=False)
    graph = create_gcot(ScriptedBackend(script), settings, embeddings=Vectors(vectors))
    question = {"question": "Ames and Ruiz ran.\n\nWho was the first mayor of the town?"}
    assert column(graph.invoke(question), "cluster") == [0, 1, 0]
    assert column(graph.invoke(question, context={"match_facts": False}), "cluster") == [0, 0, 0]


def test_the_models_own_check_and_a_verifier_weigh_the_vote():
    script, settings = voters(("one", 0.8), ("two", 0.8))
    check = "\n\nIs that answer correct? Yes or no:"
    script[f"one{check}"] = {" No": 0.3, " Yes": 0.05, "yes": 0.05, " Well": 0.5}
    result = run(script, {**settings, "self_check": True})
    assert column(result, "weight") == pytest.approx([0.2, 0.4])
    result = run(script, settings, verifier=lambda question, path: path["answer"] == "two")
    assert (result["answer"], result["confidence"]) == ("two", 1)


BALLOTS = [("red", 0.3), ("blue", 0.6), ("Red.", 0.4), ("pink", 0.1)]


@pytest.mark.parametrize(
    ("aggregation", "groups", "answer"),
    [
        ("max_path", [[0, 2], [1], [3]], "blue"),
        ("vote", [[0, 2], [1], [3]], "red"),
        *[
            (name, [[0, 2, 3], [1]], "red")
            for name in ("greedy", "kmeans", "agglomerative", "spectral")
        ],
        (lambda paths: [[3, 1], [0], [2]], [[0], [1, 3], [2]], "blue"),
    ],
)
def test_aggregations(aggregation, groups, answer):
    vectors = Vectors({"red": [1, 0], "Red.": [1, 0.1], "pink": [1, 0.4], "blue": [0, 1]})
    result = vote(BALLOTS, aggregation=aggregation, embeddings=vectors)
    assert ([c["paths"] for c in result["clusters"]], result["answer"]) == (groups, answer)


def test_the_local_model_as_the_judge():
    script, settings = voters(*BALLOTS)
    backend = Recording({**script, "The best option is": {" the": 0.5, " C": 0.3, " A": 0.2}})
    result = run(backend, {**settings, "match_facts": True}, aggregation="judge")
    assert "A. red\nB. blue\nC. pink" in backend.contexts[-1]
    assert (result["answer"], result["confidence"]) == ("pink", pytest.approx(0.1 / 1.4))


@pytest.mark.parametrize(("reply", "answer"), [("A good one is (B).", "blue"), ("Hmm", "red")])
def test_a_chat_model_as_the_judge(reply, answer):
    judge = FakeListChatModel(responses=[reply])
    assert vote(BALLOTS, {"match_facts": True}, judge=judge)["answer"] == answer


@pytest.mark.parametrize(
    ("representative", "best"),
    [("first", 0), ("centroid", 2), ("most_confident", 1), (lambda paths: len(paths) - 1, 2)],
)
def test_representatives(representative, best):
    ballots = [("left", 0.3), ("right", 0.6), ("middle", 0.4)]
    vectors = Vectors({"left": [1, -0.2], "right": [1, 0.2], "middle": [1, 0]})
    result = vote(ballots, representative=representative, embeddings=vectors)
    assert (result["best_path"], result["answer"]) == (best, ballots[best][0])
    assert result["clusters"][0]["answer"] == result["answer"]


@pytest.mark.parametrize(
    ("answers", "decoded"), [("xxxyyyyyyy", 3), ("xxyxxzyyyy", 6), ("xyzxyzxyzx", 10)]
)
def test_waves_stop_once_the_leader_is_safe(answers, decoded):
    result = vote([(answer, 0.5) for answer in answers], {"wave_size": 3, "early_stop": True})
    assert (result["answer"], len(result["paths"])) == ("x", decoded)
    assert result["saved"] == {"branches": 10 - decoded, "tokens": 2 * (10 - decoded)}


@pytest.mark.parametrize(
    ("settings", "functions", "cause"),
    [
        ({"k": 3, "max_paths": 2}, {}, "max_paths=2 is less than the 3"),
        ({"branch_step": 9, "max_new_tokens": 4}, {}, "branch_step=9"),
        ({"ranks": [10**7]}, {}, "A rank must be"),
        ({}, {"branching": lambda k: []}, "1 to 64 ranks"),
        ({}, {"backtracking": lambda probs: 3}, "backtracking must return a list"),
        ({}, {"backtracking": lambda probs: [99]}, "position must be"),
        ({}, {"scoring": lambda path, paths: math.nan}, "scoring must return"),
        ({}, {"scoring": "magic"}, "scoring"),
        ({}, {"verifier": lambda question, path: 7}, "score from 0 to 1"),
        ({}, {"aggregation": lambda paths: [[0]]}, "each answered path in one group"),
        ({}, {"representative": lambda paths: 9}, "representative's index"),
    ],
)
def test_bad_strategies_are_named(settings, functions, cause):
    with pytest.raises(ValueError, match=cause):
        run(VALLEY, {"k": 2, **settings}, **functions)


def test_other_scripts():
    script = {**says("A:", "東京", "です"), **says(ASKED, "東京", "。")}
    assert run(script, {"k": 1, "scoring": "span_align"})["paths"][0]["confidence"] == 2


def choices(name):
    field = GCoTSettings.model_json_schema()["properties"][name]
    return st.sampled_from(field.get("anyOf", [field])[0]["enum"])


STAGES = ("branching", "backtracking", "extraction", "scoring", "prior", "aggregation")
any_settings = st.fixed_dictionaries(
    {
        **{name: choices(name) for name in (*STAGES, "representative")},
        "k": st.integers(1, 4),
        "max_new_tokens": st.integers(1, 7),
        "backtrack_points": st.integers(1, 3),
        "max_paths": st.none() | st.integers(4, 6),
        "wave_size": st.none() | st.integers(1, 2),
        "early_stop": st.booleans(),
        "match_facts": st.booleans(),
        "self_check": st.booleans(),
    }
)


@given(any_settings, st.randoms(use_true_random=False))
def test_any_settings_give_a_sound_result(settings, rng):
    tokens = ["1", "2", " a", " b", "\n", "STOP", END]
    script = {
        ending: dict(zip(rng.sample(tokens, 3), [rng.choice([0.15, 0.6]), 0.1, 0.05], strict=True))
        for ending in ["A:", "is:", *tokens]
    }
    result = run(script, {**settings, "stop": "STOP", "max_answer_tokens": 2})
    assert 0 <= result["confidence"] <= 1
    assert all(0 <= path["weight"] <= 2 for path in result["paths"])
    members = sorted(i for cluster in result["clusters"] for i in cluster["paths"])
    assert members == [i for i, answer in enumerate(column(result, "answer")) if answer]
    assert len(set(map(tuple, column(result, "ranks")))) == len(result["paths"])
    assert len(result["paths"]) <= (settings["max_paths"] or math.inf)
