import re

import pytest

from backtrail.experiments import evaluate
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.views import show
from backtrail.views.report import describe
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


def rival(right, tokens):
    """Answers the questions whose numbers are in `right`."""
    usage = {"usage": {"prompt_tokens": 1, "generated_tokens": tokens}} if tokens else {}
    return lambda question: {"answer": str(int(int(question) in right)), **usage}


def advised(size, **rivals):
    rows = [{"question": str(number), "answer": 1} for number in range(size)]
    return describe(evaluate(rivals, rows)).advice[-1]


def test_the_same_lead_is_advice_or_a_doubt_by_how_the_questions_pair():
    cheap = rival(range(20), 70)
    assert advised(40, cheap=cheap, dear=rival(range(27), 200)) == (
        "By tokens for one question, use cheap from 70 tokens (score 50); "
        "dear from 200 tokens (score 68, a gain of +18 [+4, +29])."
    )
    assert advised(40, cheap=cheap, dear=rival(range(13, 40), 200)) == (
        "By tokens, these questions cannot tell whether dear is better than cheap: "
        "its lead is +18 [-10, +43]."
    )


def test_the_advice_takes_the_best_at_one_cost_and_names_what_it_leaves_out():
    rivals = {"bad": rival([], 10), "good": rival(range(9), 10), "dear": rival(range(8), 50)}
    assert advised(10, **rivals, mute=rival(range(10), None)) == (
        "By tokens for one question, use good from 10 tokens (score 90), as nothing dearer "
        "scored higher. Left out, as their tokens are not known: mute."
    )


def test_a_replayed_point_is_paired_too():
    wrong = {"answer": "0", "usage": {"prompt_tokens": 1, "generated_tokens": 1}}
    graphs = {"wrong": lambda question: wrong, "gcot k=3": methods()["gcot"]}
    said = describe(evaluate(graphs, QUIZ * 10)).advice[-1]
    assert re.search(r"; gcot with k=1 from .*\(score 25, a gain of \+25 \[\+10, \+38\]", said)
    assert re.search(r"; gcot with k=\d from .*\(score 50, a gain of \+25 \[", said)


def test_the_page_draws_both_costs():
    page = show(evaluate(methods(), QUIZ))._repr_html_()
    for words in ("against seconds", "against tokens", "By tokens, these questions cannot tell"):
        assert words in page
