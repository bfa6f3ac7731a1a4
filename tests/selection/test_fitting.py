import random
from dataclasses import replace

import pytest

from backtrail.experiments import Results, evaluate, fit_selector
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import ScriptedBackend
from support.scripts import RETRY, RETRY_SETTINGS
from support.selecting import gcot, questions, results, selector


def with_shuffled_labels(seed, count=150):
    """Stored paths of which one, drawn by lot, is labelled right."""
    rng, stored = random.Random(seed), results()._stored
    rows = {}
    for index in range(count):
        row = stored.rows["gcot"][index % 24]
        answers = rng.sample(["1", "2", "3"], 3)
        paths = [
            {**path, "answer": answer, "probs": [rng.random() for _ in path["probs"]]}
            for path, answer in zip(row["result"]["paths"], answers, strict=True)
        ]
        clusters = [{"paths": [member]} for member in range(3)]
        result = {**row["result"], "paths": paths, "clusters": clusters}
        gold = [rng.choice(answers)]
        rows[index] = {**row, "question": "w" * index, "answers": gold, "result": result}
    return Results(replace(stored, rows={"gcot": rows}))


def test_it_learns_the_path_that_the_default_misses():
    report = selector().report
    assert (report.default, report.score, report.ceiling) == (0, 0.75, 0.75)
    assert report.is_better
    assert report.auroc == 1
    assert report.mean_probability == pytest.approx(0.75, abs=0.05)
    assert "too few" in report.warnings[0]


def test_on_shuffled_labels_it_reports_no_gain(caplog):
    fitted = fit_selector(with_shuffled_labels(0))
    report = fitted.report
    assert not report.is_better
    assert report.ceiling == 1
    assert report.score == pytest.approx(1 / 3, abs=0.1)
    assert report.auroc < 0.6
    assert fitted.threshold(0.6) is None
    assert "no better than the default" in caplog.text


def test_a_selector_that_is_no_better_keeps_the_default_vote():
    easy = [{**question, "answer": "9"} for question in questions(8)]
    fitted = fit_selector(evaluate(gcot(), easy, progress=False))
    assert fitted.ranker == {}
    result = gcot(selector=fitted).invoke({"question": "plum?"})
    assert (result["answer"], 0.5 < result["probability"] < 1) == ("9", True)


def test_a_threshold_is_given_only_where_its_bound_allows():
    least = selector().threshold(0.7)
    graph = gcot(selector=selector())
    sure, unsure = (graph.invoke({"question": q})["probability"] for q in ("plum?", "fig?"))
    assert unsure < least <= sure + 0.05
    assert selector().threshold(0.99) is None
    with pytest.raises(ValueError, match="precision must be"):
        selector().threshold(90)


def test_it_learns_which_of_recrolls_rounds_to_return():
    # The first round, which answers 4, is the longer one.
    backend, settings = (
        ScriptedBackend(RETRY),
        RecRollSettings.paper(**RETRY_SETTINGS, max_rounds=2),
    )
    task = [{"question": "w" * index, "answer": "4"} for index in range(1, 7)]
    fitted = fit_selector(evaluate(create_recroll(backend, settings), task, progress=False))
    assert (fitted.report.default, fitted.report.score) == (0, 1)
    result = create_recroll(backend, settings, selector=fitted).invoke({"question": "new"})
    assert (result["answer"], result["probability"] > 0.5) == ("4", True)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (lambda: ("runs/mine",), TypeError, "must come from evaluate"),
        (lambda: ([],), TypeError, "must come from evaluate"),
        (lambda: (results(), "gcoy"), ValueError, "no method 'gcoy'"),
        (lambda: (evaluate(gcot(), questions(1), progress=False),), ValueError, "too few"),
    ],
)
def test_what_cannot_be_fitted_is_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        fit_selector(*arguments())
