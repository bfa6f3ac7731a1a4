"""The criterion is trained on both kinds of answer, within bounds, and watched."""

import random

import pytest
import torch

from backtrail.training.reinforcement import balanced, clipped, collapse, verdicts
from backtrail.training.rows import Row, SelfCheck


def checks(*truths):
    return [
        SelfCheck(Row([place], [int(truth)]), 0.8, bool(truth))
        for place, truth in enumerate(truths)
    ]


@pytest.mark.parametrize(("truths", "each"), [((1, 0, 0, 0, 1), 2), ((1, 1, 0), 1), ((0, 0), 0)])
def test_it_sees_as_many_right_answers_as_wrong_ones(truths, each):
    rows = balanced(checks(*truths), random.Random(0))
    assert sorted(row.token_ids for row in rows) == [[0]] * each + [[1]] * each


@pytest.mark.parametrize(("pull", "share", "added"), [(40, 1, 5), (40, 0.2, 1), (2, 1, 2)])
def test_its_gradient_is_no_longer_than_its_share_of_the_rewards(pull, share, added):
    weight = torch.zeros(3, requires_grad=True)
    (weight @ torch.tensor([3.0, 4.0, 0.0])).backward()
    with clipped([weight], share) as lengths:
        (weight[2] * pull).backward()
    assert weight.grad.tolist() == pytest.approx([3, 4, added])
    assert lengths == {"rewards": 5, "criterion": pull}


def test_a_verdict_is_the_probability_of_yes_against_the_threshold():
    assert [*verdicts(checks(1, 0, 0, 0), 0.5).values()] == [0.25, 0.25]
    assert [*verdicts(checks(1, 0, 0, 0), 0.9).values()] == [0, 0.25]


@pytest.mark.parametrize(
    ("accepted", "right", "said"),
    [
        ([0.3] + [0] * 8, 0.4, "rejected every answer for 8 steps, though 40% were right"),
        ([0.3] + [1] * 8, 0.4, "accepted every answer"),
        ([0.3] + [0] * 7, 0.4, None),
        ([0] * 20, 0.4, None),  # it has yet to learn
        ([0.3] + [1] * 8, 0.95, None),
        ([0.3] + [0, 1] * 4, 0.1, None),
    ],
)
def test_a_collapse_is_one_wrong_verdict_on_everything(accepted, right, said):
    log = [{"criterion/accepted": one, "criterion/right": right} for one in accepted]
    found = collapse([*log, {"train_loss": 0}])
    assert said in found if said else found is None
