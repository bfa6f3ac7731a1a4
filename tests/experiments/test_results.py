import csv

import pytest

from backtrail.experiments import evaluate, load_task
from backtrail.graphs import GCoTSettings, create_gcot
from support.quiz import QUIZ, methods
from support.scripts import VALLEY, Recording, Vectors, decoded


@pytest.fixture(scope="module")
def results():
    return evaluate(methods(), QUIZ)


def test_the_summary_by_hand(results):
    summary = results.summary()
    assert list(summary.score) == [0.25, 0.5]
    # Right at confidences 1 and 2/3, wrong at 2/3 and 1/3: three wins and a tie in four pairs.
    columns = ["difference", "best_candidate", "auroc", "tokens"]
    assert list(summary.loc["gcot", columns]) == [0.25, 0.75, 0.875, 6]
    assert summary.loc["greedy", ["difference", "auroc"]].isna().all()
    assert results.summary(baseline="gcot").difference["greedy"] == -0.25


def test_right_paths_by_rank(results):
    assert results.by_rank()["gcot"].to_dict() == {1: 0.25, 2: 0.5, 3: 0.75}


@pytest.mark.parametrize(("gold", "fixed"), [("no", 1), ("yes", 0)])
def test_how_often_backtracking_triggers_and_helps(gcot, gold, fixed):
    table = evaluate(gcot(), [{"q": "Who?", "a": gold}]).backtracking()
    expected = {"questions": 1, "branches": 0.5, "fixed": fixed, "broke": 1 - fixed}
    assert table.loc["gcot"].to_dict() == expected


def test_a_method_that_never_forked_is_shown(results):
    assert results.backtracking().branches.to_dict() == {"gcot": 0}


def test_a_run_can_be_scored_by_another_metric(results):
    summary = results.summary(metric="f1")
    assert list(summary.loc["gcot", ["score", "exact_match", "match", "bleu"]]) == pytest.approx(
        [0.5] * 4
    )


def test_a_metric_of_the_users_own():
    task = load_task(QUIZ, metric=lambda answer, example: int(answer) / 10)
    assert evaluate(methods(), task).summary().score["greedy"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"k": 1},
        {"k_backtrack": 1},
        {"backtracking": "none"},
        {"tau": 0.0, "match_facts": False},
        {"scoring": "span_align", "prior": "likely_early"},
        {"aggregation": "max_path"},
        {"representative": "most_confident"},
    ],
)
def test_rescoring_gives_what_a_new_run_would(changes):
    def graph(**changes):
        settings = GCoTSettings.paper(**{"k": 3, **changes})
        return create_gcot(Recording(VALLEY), settings, embeddings=Vectors())

    stored = evaluate(graph(), [{"q": "Who?", "a": "no"}])
    again = stored.rescore("gcot", name="again", embeddings=Vectors(), **changes).result("again", 0)
    fresh = decoded(graph(**changes).invoke({"question": "Who?"}))
    assert {key: again[key] for key in fresh if key != "messages"} == {
        key: value for key, value in fresh.items() if key != "messages"
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"delta": 0.5}, "delta cannot change without the model"),
        ({"k": 4, "embeddings": Vectors()}, "paths for k=3"),
        ({"aggregation": "judge", "embeddings": Vectors()}, "needs the model"),
        ({"tau": 0.5}, "its own embeddings"),
    ],
)
def test_what_cannot_be_rescored(results, changes, cause):
    with pytest.raises(ValueError, match=cause):
        results.rescore("gcot", **changes)


def test_exported_text_is_never_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-5", "é,\n;=1"]
    evaluate(methods(), [{"q": text, "a": text} for text in texts]).to_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))[: len(texts)]
    expected = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-5", "é,\n;=1"]
    assert [row["question"] for row in rows] == [row["gold"] for row in rows] == expected
