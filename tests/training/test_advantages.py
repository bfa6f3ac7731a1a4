import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.training.rewards import Reward, advantages
from backtrail.training.rows import Row


def of_runs(*questions, gdpo, weights=(1, 1)):
    """Each question is a list of runs with one row, and each run a tuple of rewards."""
    rows = [[Row([], []) for _ in runs] for runs in questions]
    rewards = [
        [
            Reward(str(kind), value, [row], weights[kind])
            for row, run in zip(own, runs, strict=True)
            for kind, value in enumerate(run)
        ]
        for own, runs in zip(rows, questions, strict=True)
    ]
    found = advantages(rewards, gdpo=gdpo)
    return [found[row] for own in rows for row in own]


def near(*values):
    return pytest.approx(values, abs=1e-3)


def test_gdpo_tells_two_rewards_from_one_where_grpo_cannot():
    questions = [(0, 0), (1, 0)], [(0, 0), (1, 1)]
    assert of_runs(*questions, gdpo=False) == near(-0.707, 0.707, -0.707, 0.707)
    # The sums are ∓0.707 and ∓1.414, and their deviation is √(5/3).
    assert of_runs(*questions, gdpo=True) == near(-0.548, 0.548, -1.095, 1.095)


def test_under_gdpo_only_its_weight_makes_a_reward_count():
    runs = [(1, 0), (0, 100)]
    assert of_runs(runs, gdpo=False, weights=(1, 0.5)) == near(-0.707, 0.707)
    assert of_runs(runs, gdpo=True, weights=(1, 0.5)) == near(0.707, -0.707)


def test_rewards_are_compared_only_among_their_own():
    a, b, c, d = (Row([], []) for _ in range(4))
    first, second = [(0.0, a), (0.5, b)], [(0.9, c), (0.9, d)]
    rewards = [
        Reward("credit", value, [row], among=among)
        for among, group in enumerate([first, second])
        for value, row in group
    ]
    found = advantages([rewards], gdpo=True)
    assert [found[a], found[b]] == near(-1.225, 1.225)  # ∓0.707 ÷ √(1/3)
    assert found[c] == found[d] == 0


@given(st.lists(st.integers(0, 3), min_size=12, max_size=12))
def test_with_one_row_a_run_it_is_the_published_formula(values):
    table = np.array(values, float).reshape(2, 3, 2)
    each = (table - table.mean(1, keepdims=True)) / (table.std(1, ddof=1, keepdims=True) + 1e-4)
    total = (each @ [1, 0.5]).ravel()
    expected = (total - total.mean()) / (total.std(ddof=1) + 1e-4)
    assert of_runs(*table.tolist(), gdpo=True, weights=(1, 0.5)) == near(*expected)
