"""A training never ends worse than it began, by its held-out score."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from backtrail.training.stages import better, fall
from support import toy

SHOWN = [{"question": "A", "rounds": [{"text": "red", "summary": "blue"}, {"text": "red"}]}]
HELD_OUT = [{"question": "D " * n, "answer": "blue"} for n in range(1, 51)]
SMALL = {"group_size": 2, "questions_per_step": 1, "value_runs": 1, "cold_start_epochs": 1}


def test_the_higher_score_wins_and_else_the_later_stage():
    scores = {"untrained": 0.5, "cold start": 0.4, "step 9": 0.5, "step 10": 0.5}
    assert better("cold start", "untrained", scores) == "untrained"
    assert better("step 10", "step 9", scores) == "step 10"
    assert better("cold start", "untrained", {}) == "cold start"


@pytest.mark.parametrize(
    ("best", "now", "questions", "falls"),
    [(0.6, 0.4, 51, True), (0.6, 0.4, 49, False), (1, 0, 1, False), (0.4, 0.6, 999, False)],
)
def test_a_fall_is_more_than_two_standard_errors(best, now, questions, falls):
    scores = {"untrained": 0, "cold start": best, "step 5": now}
    assert bool(fall("step 5", scores, questions)) == falls


@pytest.fixture
def train(toy_model, tmp_path, monkeypatch):
    """Trains with made-up held-out scores, and returns the record."""

    def train(scores, steps, **training):
        monkeypatch.setattr("backtrail.training.stages.score", lambda *a, **_: scores[a[2]])
        given = {"demonstrations": SHOWN, "held_out": HELD_OUT, "rewards": [length]}
        training = SMALL | {"score_steps": 2} | training
        toy.train(toy_model, tmp_path, steps=steps, training=training, **given)
        return json.loads((tmp_path / "recroll.json").read_text())

    return train


def length(result, example):
    return len(result["answer"])


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_it_stops_at_a_fall_and_keeps_the_best_until_told_to_go_on(train, tmp_path, caplog):
    scores = {"untrained": 0.1, "cold start": 0.5, "step 2": 0.7, "step 4": 0.3, "step 5": 0.2}
    for _ in range(2):
        caplog.clear()
        record = train(scores, 5)
        assert (record["kept"], record["step"]) == ("step 2", 4)
        assert "stopped at step 4: the held-out score fell from 70 (step 2) to 30" in caplog.text
        assert 'holds the stage "step 2"' in caplog.text
    best = weights(tmp_path / "reinforcement/checkpoint-2")
    torch.testing.assert_close(weights(tmp_path), best, rtol=0, atol=0)
    record = train(scores, 5, keep="last")
    assert (record["kept"], record["stopped"]) == ("step 5", None)
    assert 'score of 20.0. "step 2" scored 70.0.' in caplog.text


def test_it_stops_when_the_criterion_collapses(train, monkeypatch):
    monkeypatch.setattr("backtrail.training.stages.collapse", lambda log: "no" * (len(log) == 2))
    record = train(dict.fromkeys(["untrained", "cold start", "step 2", "step 3"], 0.5), 9)
    assert record["stopped"].startswith("Training stopped at step 3: no.")


def test_an_adapter_that_only_does_harm_gives_way_to_one_that_does_nothing(train, tmp_path):
    assert train({"untrained": 0.5, "cold start": 0.4}, 0)["kept"] == "untrained"
    kept, trained = weights(tmp_path), weights(tmp_path / "cold_start")
    assert kept.keys() == trained.keys()
    assert not any(kept[name].any() for name in kept if "lora_B" in name)
    assert any(trained[name].any() for name in kept if "lora_B" in name)


def test_a_folder_of_an_earlier_format_keeps_its_last_adapter(train, tmp_path):
    scores = {"untrained": 0.1, "cold start": 0.5, "step 1": 0.2}
    record, last = train(scores, 1, keep="last"), weights(tmp_path)
    for name in ("kept", "stopped", "begun_by"):
        del record[name]
    del record["training"]["keep"], record["training"]["score_steps"]
    (tmp_path / "recroll.json").write_text(json.dumps(record | {"format": 2}))
    assert train(scores, 1)["kept"] == "step 1"
    torch.testing.assert_close(weights(tmp_path), last, rtol=0, atol=0)


def test_a_step_that_is_played_again_does_not_replace_the_one_that_was_scored(train, tmp_path):
    scores = {"untrained": 0.1, "cold start": 0.5, "step 1": 0.9, "step 2": 0.8}
    train(scores, 1, score_steps=1)
    best = weights(tmp_path)
    shutil.rmtree(tmp_path / "reinforcement")
    record = train(scores, 2, score_steps=1, trainer_options={"weight_decay": 0.5})
    assert record["kept"] == "step 1"
    torch.testing.assert_close(weights(tmp_path), best, rtol=0, atol=0)
