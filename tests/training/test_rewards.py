"""Credit and the rewards by value, on a script in which the note "good" leads to the answer."""

import pytest

from backtrail.experiments import load_task
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import ScriptedBackend
from backtrail.training import TrainingSettings
from backtrail.training.rewards import Group
from backtrail.training.rollouts import RolloutWorker, ValueEstimator
from backtrail.training.rows import criterion_rows
from support.toy import EVERY_REWARD

TASK = load_task([{"question": "How many?", "answer": "7"}])
EXAMPLE = TASK[0]
WORDING = {"summary_prompt": " Note:", "summary_template": "[{summary}]", "extraction": "rule"}
WORDING["traceback"] = "start"
NOTES = {"A:": " 1", "Note:": {" good": 0.5, " bad": 0.5}, "[good]": " 7", "[bad]": " 2"}


def worker_on(script, **settings):
    settings = RecRollSettings(**{"max_rounds": 2, **WORDING, **settings})
    return RolloutWorker(create_recroll(ScriptedBackend(script), settings), TASK)


def paid(worker, runs, own=None, **training):
    """Lists each reward as its name, its value and the texts that it pays."""

    async def work():
        values = ValueEstimator(worker, EXAMPLE, runs, 3, 0)
        group = Group(EXAMPLE, runs, values, TrainingSettings(**EVERY_REWARD | training))
        return await group.rewards(worker.graph, own or {}, 0)

    decode = worker.graph.backend.load_tokenizer().decode
    return [
        (one.name, one.value, [decode(row.token_ids).removesuffix("<end>") for row in one.rows])
        for one in worker.gather([work()])[0]
    ]


@pytest.fixture(scope="module")
def group():
    """One run that wrote the good note, and three that wrote the bad one."""
    worker = worker_on(NOTES)
    runs = worker.gather(worker.rollout(EXAMPLE, seed) for seed in range(16))
    good, bad = ([run for run in runs if run.result["answer"] == answer] for answer in "72")
    return worker, [good[0], *bad[:3]]


def test_by_value_a_round_earns_the_change_that_it_makes(group):
    good = [("credit", 0.75, [" 1", " good"]), ("credit", 0, [" 7"])]
    bad = [("credit", -0.25, [" 1", " bad"]), ("credit", 0, [" 2"])]
    assert paid(*group, summary_weight=0) == good + bad * 3


def test_uniform_credit_pays_every_round_and_not_the_summary_that_nobody_read(group):
    good, bad = ("credit", 1, [" 1", " good", " 7"]), ("credit", 0, [" 1", " bad", " 2"])
    assert paid(*group, credit="uniform", summary_weight=0) == [good, bad, bad, bad]


def test_without_credit_only_the_last_round_is_paid(group):
    def length(result, example):
        return len(result["rounds"][0]["summary"])

    rewards = paid(*group, {length: 1}, credit="none", summary_weight=0)
    assert rewards[:2] == [("credit", 1, [" 7"]), ("credit", 0, [" 2"])]
    assert rewards[4:6] == [("length", 4, [" 7"]), ("length", 3, [" 2"])]


@pytest.mark.parametrize(("fresh", "note", "value"), [(" 1", "good", 1), (" 7", "bad", -1)])
def test_a_summary_earns_its_value_over_a_fresh_retry(fresh, note, value):
    worker = worker_on({**NOTES, "A:": fresh, "Note:": f" {note}"})
    runs = worker.gather([worker.rollout(EXAMPLE, 0)])
    assert paid(worker, runs)[-1] == ("summary", value, [f" {note}"])


def test_a_rollback_point_earns_its_value_over_the_others():
    script = {
        "A:": "One.\n",
        "A:One.\n": "Two.\n",
        "One.\nTwo.\n": "Three.",
        "is step": {" C": 0.5, " A": 0.3, " B": 0.2},
        "Note:": " again",
        "[again]": " 2",
        "One.\n[again]": " 7",
    }
    worker = worker_on(script, traceback="model", segment_by="line")
    runs = worker.gather([worker.rollout(EXAMPLE, 0)])
    rewards = {texts[0]: v for name, v, texts in paid(worker, runs) if name == "traceback"}
    assert rewards == pytest.approx({" A": -1 / 3, " B": 2 / 3, " C": -1 / 3})
    assert "traceback" not in [name for name, *_ in paid(worker, runs, traceback_weight=0)]


def test_the_criterion_learns_the_truth_about_each_answer():
    script = {**NOTES, "Note:": " good", "Yes or no:": {" Yes": 0.3, " No": 0.7}}
    worker = worker_on(script, criteria=("confident",))
    [run] = worker.gather([worker.rollout(EXAMPLE, 0)])
    tokenizer = worker.graph.backend.load_tokenizer()
    rows = [
        (tokenizer.decode([*row.context, *row.token_ids]).split("is:")[-1], round(given, 6))
        for row, given, _ in criterion_rows(run, tokenizer, "7".__eq__)
    ]
    asked = "\n\nIs that answer correct? Yes or no:"
    assert rows == [(f" 1{asked} No", 0.7), (f" 7{asked} Yes", 0.3)]


@pytest.mark.parametrize("value", [None, "1", float("nan")])
def test_a_reward_that_is_no_number_is_refused(group, value):
    with pytest.raises(ValueError, match="<lambda> must return a finite number"):
        paid(*group, {lambda result, example: value: 1})
