"""A folder goes on with the defaults that it was begun with."""

import json
from pathlib import Path

import pytest

from backtrail.training.settings import TrainingSettings, as_begun

SAMPLES = Path(__file__).parents[1] / "samples"
EARLIER = {
    "learning_rate": 5e-5,
    "questions_per_step": 2,
    "group_size": 8,
    "credit": "value",
    "summary_weight": 0.5,
}


@pytest.mark.parametrize("number", [1, 2, 3])
def test_unset_settings_take_the_defaults_of_the_folder(number):
    recorded = json.loads((SAMPLES / f"training-{number}.json").read_text())["training"] | EARLIER
    assert as_begun(TrainingSettings(), recorded).model_dump(include=set(EARLIER)) == EARLIER


def test_a_setting_that_is_given_stands():
    assert as_begun(TrainingSettings(group_size=6), EARLIER).group_size == 6


def test_a_folder_of_these_defaults_keeps_them():
    assert as_begun(TrainingSettings(), TrainingSettings().model_dump()) == TrainingSettings()
