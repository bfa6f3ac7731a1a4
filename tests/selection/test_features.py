import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.experiments.selectors.models import thresholds
from backtrail.nodes.text.numbers import written_sums
from backtrail.nodes.voting.selector.features import (
    arithmetic_features,
    candidate_features,
    lowest_window,
)


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("3 bags * 4 pears = 12 pears", 1, 0),
        ("2 + 3 x 4 = 14, and 14 - 5 = 8.", 1, 1),
        ("$1,200 / 7 = $171.43", 1, 0),
        ("5 / 0 = 0", 0, 1),
        ("(2 + 3) * 4 = 20", 0, 0),
        ("2 + 3 = 1 + 4", 0, 0),
        ("7 / 2 = 3 remainder 1", 0, 0),
    ],
)
def test_written_sums_are_checked(text, right, wrong):
    verdicts = [one.holds for one in written_sums(text)]
    assert (verdicts.count(True), verdicts.count(False)) == (right, wrong)


@pytest.mark.parametrize(
    ("text", "answer", "expected"),
    [
        ("3 * 4 = 12. 12 - 5 = 7", "7", [0, 0, 0, 1, 1]),
        ("4 + 4 = 8. 8 + 92 = 100", "100 pears", [1, 1, 2, 1, 0]),
        ("It is clear.", "17", [0, 0, 2, 0, 1]),
    ],
)
def test_how_the_questions_numbers_are_used(text, answer, expected):
    features = arithmetic_features("I have 3 bags of 4, and eat 5.", text, answer)
    names = "unfounded_operands reused_operands idle_numbers is_last_result combines_all_numbers"
    assert [features[name] for name in names.split()] == expected


def test_an_answer_from_the_sentence_that_is_asked_about():
    question = "Ada built the mill. Bo sold the barn.\n\nWho sold the barn?"
    paths = [{"text": name, "answer": name, "finish_reason": "stop"} for name in ("Ada", "Bo")]
    assert [one["from_source"] for one in candidate_features(question, paths)] == [0, 1]


def test_the_lowest_window():
    assert lowest_window([0.0] * 20 + [-2.0] * 8 + [0.0] * 20) == -1
    assert lowest_window([-1.0, -3.0]) == -2


def test_a_path_worked_by_hand():
    path = {"text": "3 * 4 = 13", "answer": "13", "finish_reason": "length"}
    path |= {"probs": [0.1, 0.5, 0.125], "answer_probs": [0.5]}
    [features] = candidate_features("I have 3 bags of 4, and eat 5.", [path])
    assert features["mean_token"] == pytest.approx(math.log(0.25))
    flags = ["unused_numbers", "has_wrong_sum", "is_cut_off", "repeats_a_given_number"]
    assert [features[name] for name in flags] == [1, 1, 1, 0]


TEXT = st.text(st.sampled_from("0123456789 .,=+-*/xa\né٣"), max_size=40)
PROBS = st.lists(st.floats(0, 1), max_size=20)
CANDIDATE = st.fixed_dictionaries(
    {"text": TEXT, "answer": TEXT, "finish_reason": st.just("stop")},
    optional={"probs": PROBS, "answer_probs": PROBS},
)


@given(TEXT, st.lists(CANDIDATE, min_size=1, max_size=3))
def test_features_are_finite_on_any_candidate(question, candidates):
    described = candidate_features(question, candidates)
    assert all(math.isfinite(value) for one in described for value in one.values())


def test_a_bound_is_clopper_and_pearsons_shared_among_the_thresholds():
    found = thresholds(np.repeat([0.2, 0.9], 20), np.repeat([False, True], 20))
    surest = found[-1]
    assert (surest.min_probability, surest.answered, surest.right) == (0.9, 0.5, 1)
    assert surest.right_at_least == pytest.approx((0.05 / 8) ** (1 / 20))
    assert (found[0].min_probability, found[0].answered, found[0].right) == (0, 1, 0.5)
