import pytest

from backtrail.experiments import evaluate
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.views import show
from backtrail.views.report import advice
from support.quiz import QUIZ, SCRIPT, methods
from support.scripts import Recording


def recroll(rounds):
    return create_recroll(Recording(SCRIPT), RecRollSettings(max_rounds=rounds))


@pytest.mark.parametrize("create", [lambda k: methods(k=k)["gcot"], recroll])
def test_a_replayed_point_is_what_a_smaller_run_gives(create):
    curve = evaluate({"it": create(3)}, QUIZ).by_budget()
    runs = evaluate({str(size): create(size) for size in (1, 2, 3)}, QUIZ).summary()
    assert list(curve.is_measured) == [False, False, True]
    assert curve[["score", "tokens"]].values.tolist() == runs[["score", "tokens"]].values.tolist()


def test_methods_that_differ_only_in_their_budget_share_a_curve():
    table = evaluate({"two": methods(k=2)["gcot"], **methods()}, QUIZ).by_budget()
    assert table[["method", "budget", "is_measured"]].values.tolist() == [
        ["greedy", "", True],
        ["gcot", "k=1", False],
        ["gcot", "k=2", True],
        ["gcot", "k=3", True],
    ]


def point(method, tokens, score, budget=""):
    interval = {"score_low": score - 0.098, "score_high": score + 0.098}  # an error of 0.05
    place = {"tokens": tokens, "score": score, "is_measured": not budget}
    return {"method": method, "budget": budget, **place, **interval}


def test_the_advice_passes_over_gains_within_noise():
    points = [point("greedy", 70, 0.5), point("gcot", 200, 0.54, "k=2")]
    assert advice(points, "tokens").endswith("(score 50), as nothing dearer is clearly better.")
    assert advice([*points, point("gcot", 1200, 0.56, "k=8")], "tokens") == (
        "By tokens for one question, use greedy from 70 tokens (score 50); "
        "gcot with k=8 from 1,200 tokens (score 56)."
    )


def test_the_advice_takes_the_best_measured_point_at_one_cost_and_names_what_it_leaves_out():
    points = [point("bad", 10, 0.2), point("gcot k=5", 10, 0.7, "k=1"), point("good", 10, 0.7)]
    points += [point("gcot k=5", 50, 0.9, "k=3"), point("mute", float("nan"), 1.0)]
    assert advice(points, "tokens") == (
        "By tokens for one question, use good from 10 tokens (score 70); gcot with k=3 from "
        "50 tokens (score 90). Left out, as their tokens are not known: mute."
    )


def test_the_page_draws_both_costs():
    page = show(evaluate(methods(), QUIZ))._repr_html_()
    for words in ("against seconds", "against tokens", "By tokens for one question, use"):
        assert words in page
