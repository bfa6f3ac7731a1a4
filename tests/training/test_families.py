"""Training on models that are more than a stack of attention layers."""

import peft
import pytest
from safetensors.torch import load_file

from backtrail.graphs import RecRollSettings
from backtrail.llm_backends import Request, TransformersBackend
from support import plain, toy
from support.families import tiny_family
from support.models import tiny_tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:peft")]


def likelihood(result, example):
    return sum(result["rounds"][0]["probs"])


def train(model, out, steps):
    return toy.train(
        model,
        out,
        steps=steps,
        settings=RecRollSettings(max_rounds=1, max_new_tokens=3, extraction="rule"),
        training={"cold_start_epochs": 2, "group_size": 2, "questions_per_step": 1},
        demonstrations=[{"question": "A", "rounds": [{"text": "1"}]}],
        rewards=[likelihood],
        verifier=None,
    )


def saved(family, folder):
    for part in (model := tiny_family(family).cpu(), tiny_tokenizer()):
        part.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    "family", ["mistral3", "qwen3_vl", "nemotron_h", "falcon_h1", "phimoe", "llama4"]
)
def test_every_part_of_the_adapter_is_trained_and_acts_when_loaded(family, tmp_path):
    base = saved(family, tmp_path / "base")
    out = train(tmp_path / "base", tmp_path / "out", 1)
    assert all(one.any() for one in load_file(out / "adapter_model.safetensors").values())
    untrained = plain.step(base, [1, 2, 7])
    expected = plain.step(peft.PeftModel.from_pretrained(base, out), [1, 2, 7])
    [token] = TransformersBackend(out, device="cpu").stream(Request([1, 2, 7], max_new_tokens=1))
    assert (token.id, token.prob, token.gap) == pytest.approx(expected, abs=1e-5)
    assert expected != pytest.approx(untrained, abs=1e-4)


def test_an_adapter_beside_a_vision_tower_resumes_and_trains_further(tmp_path):
    saved("mistral3", tmp_path / "base")
    for steps in (0, 1):
        first = train(tmp_path / "base", tmp_path / "first", steps)
    second = train(first, tmp_path / "second", 0)
    before, after = (load_file(one / "adapter_model.safetensors") for one in (first, second))
    assert before.keys() == after.keys()
    assert all(".language_model." in name for name in after)


def test_an_adapter_that_began_in_the_vision_tower_too_still_resumes(tmp_path, monkeypatch):
    saved("gemma3", tmp_path / "base")
    with monkeypatch.context() as earlier:
        earlier.setattr("backtrail.training.policy._left_out", lambda *_: None)
        train(tmp_path / "base", tmp_path / "out", 1)
    out = train(tmp_path / "base", tmp_path / "out", 2)
    assert any("vision" in name for name in load_file(out / "adapter_model.safetensors"))
