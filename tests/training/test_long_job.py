"""The folder, resuming, warnings and refusals."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from backtrail.experiments import load_task
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import CachedBackend, TransformersBackend
from backtrail.llm_backends.common.training_record import RECORD_FORMAT
from backtrail.training.held_out import split
from support import toy

SAMPLES = Path(__file__).parents[1] / "samples"
HOPELESS = [{"question": "A", "answer": "purple"}]
SHOWN = [{"question": "A", "rounds": [{"text": "red", "summary": "blue"}, {"text": "red"}]}]


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(toy_model, tmp_path):
    calls = []

    def fuse(result, example):
        calls.append(example)
        if len(calls) == 4 * 8 + 3 * 8 + 1:  # the second run's fourth step
            raise KeyboardInterrupt
        return len(result["answer"])

    training = {"save_steps": 1, "cold_start_epochs": 1, "questions_per_step": 1}
    options = {"training": training, "rewards": [fuse], "demonstrations": SHOWN, "held_out": 1}
    whole = toy.train(toy_model, tmp_path / "whole", steps=4, **options)
    with pytest.raises(KeyboardInterrupt):
        toy.train(toy_model, tmp_path / "killed", steps=4, **options)
    (tmp_path / "killed/reinforcement/checkpoint-3/trainer_state.json").write_text('{"glob')
    calls.clear()
    resumed = toy.train(toy_model, tmp_path / "killed", steps=4, **options)
    assert len(calls) == 2 * 8
    torch.testing.assert_close(weights(resumed), weights(whole))
    for entry in toy.log_of(resumed):  # a group that scores alike earns only the user's rewards
        assert "rewards/fuse/mean" in entry
        assert ("rewards/credit/mean" in entry) == bool(entry["mixed_groups"])

    (resumed / "reinforcement/trainer_state.json").unlink()
    toy.train(toy_model, resumed, steps=4, **options)
    assert toy.log_of(resumed)[-1]["step"] == 4
    torch.testing.assert_close(weights(resumed), weights(whole))
    assert len(calls) == 2 * 8
    toy.train(toy_model, resumed, steps=5, **options)
    record = json.loads((resumed / "recroll.json").read_text())
    assert list(record["stages"]) == ["untrained", "cold start", "step 4", "step 5"]
    with pytest.raises(ValueError, match="already at step 5"):
        toy.train(toy_model, resumed, steps=2, **options)
    with pytest.raises(ValueError, match="a training run with another rank: 4"):
        toy.train(toy_model, resumed, steps=5, **options | {"training": training | {"rank": 2}})


def test_it_says_early_that_no_run_earns_a_reward(toy_model, tmp_path, caplog):
    training = {"cold_start_epochs": 1, "group_size": 2, "questions_per_step": 1, "value_runs": 1}
    with pytest.raises(ValueError, match=r"nothing to learn from\. Give demonstrations"):
        toy.train(toy_model, tmp_path, task=HOPELESS, steps=0, training=training)
    with pytest.raises(ValueError, match="No run has earned a reward in 8 steps"):
        toy.train(toy_model, tmp_path, task=HOPELESS, steps=100, training=training)
    assert "No run of the first step earned a reward" in caplog.text
    with pytest.raises(ValueError, match=r"with no demonstrations\. It has no adapter yet"):
        toy.train(
            toy_model, tmp_path, task=HOPELESS, steps=0, training=training, demonstrations=SHOWN
        )


def test_a_second_training_in_the_same_folder_is_refused(toy_model, tmp_path):
    def start_another(result, example):
        toy.train(toy_model, tmp_path, **options)

    options = {"steps": 1, "rewards": [start_another]}
    with pytest.raises(ValueError, match="Another training is writing"):
        toy.train(toy_model, tmp_path, **options)


def test_the_cold_starts_own_adapter_knows_its_settings(toy_model, tmp_path):
    training = {"cold_start_epochs": 1}
    toy.train(toy_model, tmp_path, steps=0, training=training, demonstrations=SHOWN)
    settings = create_recroll(TransformersBackend(tmp_path / "cold_start")).settings
    assert (settings.max_rounds, settings.summary_prompt) == (2, " sum")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps must be an integer"),
        ({"steps": 0}, "nothing to train"),
        ({"held_out": 5}, "held_out must be an integer from 0 to 4"),
        ({"held_out": toy.TASK}, "Every question is held out"),
        ({"held_out": toy.TASK[:1], "demonstrations": SHOWN}, "Every demonstration is of a held"),
        ({"demonstrations": []}, "There are no demonstrations"),
        ({"settings": RecRollSettings(traceback="adaptive")}, "nothing to train"),
        ({"settings": RecRollSettings(criteria=("confident",))}, "no single token for 'Yes'"),
        ({"task": [{"question": "A " * 3000, "answer": "B"}]}, "Question 1: .* context window"),
        ({"held_out": 0.2}, "held_out must be an integer"),
        ({"training": {"trainer_options": {"reprot_to": "none"}}}, "has no 'reprot_to'"),
        ({"training": {"trainer_options": {"beta": 0.1}}}, "cannot set beta"),
        ({"training": {"trainer_options": {"output_dir": "other"}}}, "cannot set output_dir"),
        ({"rewards": {len: float("nan")}}, "The weight of len"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(toy_model, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        toy.train(toy_model, tmp_path / "out", **{"steps": 1, **options})
    assert not (tmp_path / "out").exists()


async def awaited(result, example):
    return 1


@pytest.mark.parametrize("rewards", [[lambda result: 1], [awaited], "brevity", None, awaited])
def test_a_reward_that_cannot_be_called_is_refused_before_the_cold_start(tmp_path, rewards):
    with pytest.raises(TypeError, match=r"function of \(result, example\)|a list of functions"):
        toy.train("no model is needed", tmp_path, steps=1, rewards=rewards)


def test_demonstrations_without_a_cold_start_are_warned_of(tmp_path, caplog):
    with pytest.raises(ValueError, match="held_out"):
        toy.train("no model is needed", tmp_path, steps=1, demonstrations=SHOWN, held_out=99)
    assert "the demonstrations are not trained on" in caplog.text


def test_a_folder_of_the_former_default_model_says_which_model_to_name(toy_model, tmp_path):
    record = {"format": 3, "model": "HuggingFaceTB/SmolLM2-360M-Instruct", "settings": {}}
    (tmp_path / "recroll.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="--model HuggingFaceTB/SmolLM2-360M-Instruct"):
        toy.train(toy_model, tmp_path, steps=1)


def test_a_folder_with_other_files_is_left_alone(toy_model):
    with pytest.raises(ValueError, match="holds other files"):
        toy.train(toy_model, toy_model, steps=1)


def test_held_out_questions_are_neither_trained_on_nor_demonstrated():
    task = load_task([{"question": f"Q{n % 30}", "answer": n % 30} for n in range(60)])
    kept, aside = split(task, None, {f"Q{n}" for n in range(27)})
    assert {one.question for one in aside} == {"Q27", "Q28", "Q29"}
    assert {one.question for one in kept} == {f"Q{n}" for n in range(27)}


@pytest.fixture
def trained(tmp_path):
    return TransformersBackend(tmp_path)


@pytest.mark.parametrize("version", range(1, RECORD_FORMAT + 1))
def test_a_graph_takes_what_is_unset_from_the_stored_record(trained, tmp_path, caplog, version):
    shutil.copy(SAMPLES / f"training-{version}.json", tmp_path / "recroll.json")
    settings = create_recroll(CachedBackend(trained, tmp_path / "tokens.db")).settings
    assert (settings.max_rounds, settings.summary_prompt, settings.traceback) == (
        2,
        " sum",
        "start",
    )
    assert not caplog.text
    own = create_recroll(trained, RecRollSettings(max_rounds=5, summary_prompt="So:")).settings
    assert (own.max_rounds, own.summary_prompt, own.max_new_tokens) == (5, "So:", 1)
    assert "trained with summary_prompt=' sum'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 99}', "Upgrade backtrail"),
        ('{"format": 2, "settings": {}, "functions": {"verifier": 1}}', "functions must hold"),
        ('{"format": 2, "settings": {}, "step": "1"}', "step must be an integer"),
        ("[1", "not a record of training: it is not JSON"),
        ('{"format": "1", "settings": {}}', "it has no format number"),
        ('{"format": 1, "settings": {}, "stages": null}', "stages must be an object"),
        ('{"format": 1, "settings": {"max_rounds": 0}}', "json has a bad setting. max_rounds"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(trained, tmp_path, text, message):
    (tmp_path / "recroll.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        create_recroll(trained)


@pytest.mark.slow
def test_the_command_on_two_processes(toy_model, tmp_path):
    rows = "".join(f"{row['question']},{row['answer']}\n" for row in toy.TASK)
    (tmp_path / "toy.csv").write_text(f"question,answer\n{rows}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tools = Path(sys.executable).parent
    launch = [tools / "accelerate", "launch", "--multi_gpu", "--num_processes=2", "--no_python"]
    train = [tools / "backtrail", "train", "toy.csv", "--model", toy_model, "--out=out"]
    settings = toy.SETTINGS.model_dump(exclude_unset=True)
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    flags += ["--steps=10", "--held-out=2", "--train=rows_per_pass=3"]
    flags += [f"--train={name}={value}" for name, value in toy.LEARNING.items()]
    command = [*launch, f"--main_process_port={port}", *train, *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved out.") == 1
    assert len([*(tmp_path / "out/reinforcement/checkpoint-10").glob("rng_state_*")]) == 2
    assert len([*(tmp_path / "out/held_out").glob("run-*-of-2.jsonl")]) == 2
    rewards = [entry["reward"] for entry in toy.log_of(tmp_path / "out")]
    assert rewards[-1] > rewards[0] + 0.3
