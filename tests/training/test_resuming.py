"""What a second call may and may not do to a training's folder, and what that folder holds."""

import json
import shutil
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from backtrail.experiments import load_task
from backtrail.llm_backends.common.training_record import RECORD_FORMAT
from support import toy
from support.disk import full_disk

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[1] / "samples"
SHOWN = [{"question": "A", "rounds": [{"text": "red", "summary": "blue"}, {"text": "red"}]}]
SMALL = {"group_size": 2, "questions_per_step": 1, "value_runs": 1, "save_steps": 1}


def paying(result, example, pay):
    return pay


def train(model, out, steps, training=None, **options):
    options = {"rewards": [partial(paying, pay=1)], **options}
    return toy.train(model, out, steps=steps, training=SMALL | (training or {}), **options)


def train_both_stages(model, out, steps, **training):
    return train(model, out, steps, {"cold_start_epochs": 2, **training}, demonstrations=SHOWN)


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


def adapter(folder):
    return (folder / "adapter_model.safetensors").read_bytes()


def change_one_weight(folder):
    [path] = folder.glob("*.safetensors")
    weights = {name: one.clone() for name, one in load_file(path).items()}
    weights[max(weights)].view(-1)[-1] += 1
    save_file(weights, path, {"format": "pt"})


@pytest.fixture(scope="module")
def at_step_two(toy_model, tmp_path_factory):
    return train_both_stages(toy_model, tmp_path_factory.mktemp("trained"), 2)


@pytest.fixture
def out(at_step_two, tmp_path):
    return shutil.copytree(at_step_two, tmp_path / "out")


def test_replaced_weights_of_a_folder_an_adapter_or_its_base_are_refused(toy_model, tmp_path):
    base = shutil.copytree(toy_model, tmp_path / "base")
    first = train(base, tmp_path / "first", 1)
    second = train(first, tmp_path / "second", 1)
    for replaced, model, out in [
        (base, base, first),
        (base, first, second),
        (first, first, second),
    ]:
        kept = shutil.copytree(replaced, tmp_path / "kept")
        change_one_weight(replaced)
        with pytest.raises(ValueError, match="other weights, or another revision, of the model"):
            train(model, out, 2)
        shutil.rmtree(replaced)
        kept.rename(replaced)
    assert train(first, second, 1) == second


@pytest.mark.filterwarnings("ignore:Could not find a config file")  # PEFT, when offline
def test_a_hub_model_at_another_commit_is_refused(toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # PEFT reads only this
    repository = tmp_path / "models--us--toy"
    (repository / "refs").mkdir(parents=True)

    def train_at(commit, steps):
        shutil.copytree(toy_model, repository / "snapshots" / commit, dirs_exist_ok=True)
        (repository / "refs/main").write_text(commit)
        return train("us/toy", tmp_path / "out", steps)

    train_at("1" * 40, 1)
    with pytest.raises(ValueError, match="another revision"):
        train_at("2" * 40, 2)
    assert train_at("1" * 40, 1) == tmp_path / "out"


def test_changed_functions_are_refused_until_the_record_waives_them(toy_model, tmp_path):
    def scored(pay):
        return load_task(toy.TASK, metric=partial(paying, pay=pay))

    train(toy_model, tmp_path, 1, task=scored(1))
    for name, change in {
        "verifier": {"verifier": None},
        "metric": {"task": scored(0.5)},
        r"reward paying \(see its pay\)": {"rewards": [partial(paying, pay=2)]},
    }.items():
        with pytest.raises(ValueError, match=f'another {name}.* delete "functions"'):
            train(toy_model, tmp_path, 2, **{"task": scored(1), **change})
    record = json.loads((tmp_path / "recroll.json").read_text())
    del record["functions"]
    (tmp_path / "recroll.json").write_text(json.dumps(record))
    assert toy.log_of(train(toy_model, tmp_path, 2, task=scored(1), **change))[-1]["step"] == 2


def test_rewards_of_one_name_are_logged_apart(toy_model, tmp_path):
    rewards = [partial(paying, pay=0.25), partial(paying, pay=0.75)]
    [logged] = toy.log_of(train(toy_model, tmp_path, 1, rewards=rewards))
    assert (logged["rewards/paying/mean"], logged["rewards/paying_2/mean"]) == (0.25, 0.75)


def test_without_checkpoints_the_adapter_is_replaced_only_by_a_later_one(
    toy_model, out, monkeypatch, caplog
):
    finished = adapter(out)
    shutil.rmtree(out / "reinforcement")
    for steps in (0, 1):
        with pytest.raises(ValueError, match="already at step 2"):
            train_both_stages(toy_model, out, steps)
    monkeypatch.setattr("backtrail.training.stages.RecRollTrainer", lambda *_, **__: 1 / 0)
    train_both_stages(toy_model, out, 2)
    with pytest.raises(ZeroDivisionError):
        train_both_stages(toy_model, out, 3)
    assert adapter(out) == finished
    assert "Step 2 has no checkpoint" in caplog.text


@pytest.mark.parametrize(
    "name", ["optimizer.pt", "adapter_model.safetensors", "rng_state.pth", "trainer_state.json"]
)
def test_a_damaged_checkpoint_is_passed_over_with_a_warning(out, caplog, name):
    from backtrail.training.trainer import last_checkpoint

    path = out / "reinforcement/checkpoint-2" / name
    for damage in (lambda: path.write_bytes(path.read_bytes()[:-40]), path.unlink):
        damage()
        caplog.clear()
        assert last_checkpoint(out / "reinforcement") == (1, out / "reinforcement/checkpoint-1")
        assert "checkpoint-2" in caplog.text
        assert name.partition(".")[0] in caplog.text


def test_a_full_disk_is_named_and_costs_no_adapter(toy_model, out):
    finished = adapter(out)
    for steps in (2, 3):  # one saves the adapter again, and the other a checkpoint
        with full_disk(len(finished) - 1), pytest.raises(OSError, match="File too large"):
            train_both_stages(toy_model, out, steps)
        assert adapter(out) == finished
    assert toy.log_of(train_both_stages(toy_model, out, 3))[-1]["step"] == 3


def test_a_hub_token_reaches_the_hub_and_no_file(toy_model, tmp_path, monkeypatch):
    tokens = []

    def call(*_, token, **__):
        tokens.append(token)
        (done := Future()).set_result(None)
        done.repo_id = "us/toy"
        return done

    hub = SimpleNamespace(create_repo=call, upload_folder=call)
    monkeypatch.setattr("transformers.trainer.hf_api", lambda: hub)
    options = {
        "push_to_hub": True,
        "hub_token": "hush-1",
        "model_init_kwargs": {"token": "hush-2", "proxies": {"http": "http://me:hush-3@localhost"}},
        "run_name": "kept",
    }
    train_both_stages(toy_model, tmp_path, 1, trainer_options=options)
    assert len(tokens) >= 4
    assert set(tokens) == {"hush-1"}
    assert b"hush-" not in contents(tmp_path)
    arguments = torch.load(tmp_path / "reinforcement/training_args.bin", weights_only=False)
    assert (arguments.hub_token, arguments.run_name) == (None, "kept")


def test_a_folder_of_the_first_format_resumes_and_loses_its_token(toy_model, out):
    first = json.loads((SAMPLES / "training-1.json").read_text())
    record = json.loads((out / "recroll.json").read_text())
    record = {name: record[name] for name in first} | {"format": 1, "reward": {"partial": 1.0}}
    record["training"]["trainer_options"] = {"hub_token": "hush-1"}
    for folder in (out, out / "cold_start"):
        (folder / "recroll.json").write_text(json.dumps(record))
    for path in out.rglob("training_args.bin"):
        path.write_text("hush-1")
    with pytest.raises(ValueError, match="already at step 2"):
        train_both_stages(toy_model, out, 1)
    assert [one["step"] for one in toy.log_of(train_both_stages(toy_model, out, 3))] == [1, 2, 3]
    assert b"hush-1" not in contents(out)


def test_the_current_format_has_a_sample(at_step_two):
    record = json.loads((at_step_two / "recroll.json").read_text())
    if not (sample := SAMPLES / f"training-{RECORD_FORMAT}.json").exists():
        sample.write_text(json.dumps(record | {"model": "toy"}, indent=2) + "\n")
        pytest.fail(f"Wrote {sample.name}: commit it, and never change it after a release.")
    assert record.keys() == json.loads(sample.read_text()).keys()
