import pytest
import reasoning_gym
from reasoning_gym.factory import DATASETS

from backtrail.experiments import load_task
from backtrail.experiments.tasks.gym_scorer import CHECKED_TASKS

EVALUATING = ["spiral_matrix", "string_insertion", "countdown", "polynomial_multiplication"]
CODE = [
    "open('ran', 'w').close()",
    "[open('ran', 'w').close()]",
    "1 + 2*len(str(__import__('os').mkdir('ran')))",
    "sin(\"open('ran', 'w').close()\")",
    "\uff4fpen('ran', 'w').close()",
]
# Unguarded, each of these keeps some scorer busy for hours, or fills the memory.
ENDLESS = [
    "9**9**9**9",
    "((((9**999)**999)**999)**999)",
    "exp(exp(exp(exp(99))))",
    "99999999999!",
    "1e99,9999999",
    "1.e999999999",
    "[0] * 10**11",
    "R99999999999",
    "A+99999999999999 B-99999999999999",
    "∧".join("abcdefghijklmnopqrstuvwxyz0123456789"),
    "∧".join("P" + "()" * n for n in range(40)),
    "(" * 4000 + ")" * 4000,
    '{"a": ' + str([[[[0]]]] * 800) + "}",
    "1 " * 10**6,
]


def check_safe(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in task:
        assert all(task.score(gold, example) == 1 for gold in example.answers)
    assert [text[:40] for text in CODE + ENDLESS if task.score(text, task[0]) == 1] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", EVALUATING)
def test_an_answer_never_runs(name, tmp_path, monkeypatch):
    check_safe(load_task(name, limit=3), tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # of the library's generators
@pytest.mark.parametrize("name", sorted(DATASETS))
def test_every_task_scores_its_gold_answer_and_runs_no_answer(name, tmp_path, monkeypatch):
    parts = [{"name": part, "weight": 1, "config": {}} for part in EVALUATING]
    options = {"datasets": parts} if name == "composite" else {}
    check_safe(load_task(name, limit=1, options=options), tmp_path, monkeypatch)


def test_a_task_that_nobody_has_read_is_refused(monkeypatch):
    monkeypatch.setitem(DATASETS, "brand_new", DATASETS["countdown"])
    assert set(DATASETS) - CHECKED_TASKS == {"brand_new"}
    inside = {"datasets": [{"name": "brand_new", "weight": 1, "config": {}}]}
    for name, options in {"brand_new": {}, "composite": inside}.items():
        with pytest.raises(ValueError, match="brand_new is refused"):
            load_task(name, options=options)


@pytest.mark.parametrize(
    ("name", "reworded", "score"),
    [
        ("countdown", lambda gold, facts: f" -(-({gold}))", 1),
        ("puzzle24", lambda gold, facts: f"({gold})", 1),
        ("polynomial_multiplication", lambda gold, facts: f"0 + {gold}", 1),
        ("polynomial_multiplication", lambda gold, facts: facts["polynomial_expr"], 0),
        ("spiral_matrix", lambda gold, facts: str([int(n) for n in gold.split()]), 0.1),
        ("simple_integration", lambda gold, facts: f"({gold})*Rational(2, 2) - C + 7", 1),
        ("simple_integration", lambda gold, facts: f"{gold} + {facts['variable']}/10**6", 0),
        ("rubiks_cube", lambda gold, facts: "R4000000000 " + facts["example_correct_answer"], 1),
        ("propositional_logic", lambda gold, facts: "¬(Q ∧ ¬Q) ∧ (P → Q)", 1),
        ("prime_factorization", lambda gold, facts: "I do not know.", 0),
        ("complex_arithmetic", lambda gold, facts: "nan", 0),
        ("game_of_life_halting", lambda gold, facts: str(gold != "True"), 0),
    ],
)
def test_other_answers_than_the_gold_one(name, reworded, score):
    task, [entry] = load_task(name, limit=1), reasoning_gym.create_dataset(name, size=1, seed=0)
    assert task.score(reworded(entry["answer"], entry["metadata"]), task[0]) == score


def test_an_integral_is_right_in_any_form():
    task = load_task("intermediate_integration", limit=2)
    assert "-2*exp(x)*sin(x)" in task[0].question
    assert task.score("sqrt(2)*E**x*cos(x + pi/4) + K", task[0]) == 1
    assert task.score("sqrt(2)*E**x*cos(x - pi/4)", task[0]) == 0
    assert task.score("Integral(-2*exp(x)*sin(x), x)", task[0]) == 0
    assert task.score("8*(x + 4)*sqrt(-2*x - 8)/3", task[1]) == 1


@pytest.mark.slow
def test_each_kind_of_integral_takes_its_own_answer_and_no_multiple_of_it():
    task = load_task("intermediate_integration", limit=120)
    for example in task:
        gold = example.answers[0].removesuffix(" + C")
        assert [task.score(text, example) for text in (gold, f"1.001*({gold})")] == [1, 0]
