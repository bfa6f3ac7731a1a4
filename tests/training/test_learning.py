"""Training runs on tiny models, and once on a real one."""

from functools import partial

import pytest
import torch
from transformers import AutoTokenizer

from backtrail.experiments import load_results, load_task
from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.local.runners.tree import TreeRunner
from backtrail.training import TrainingSettings, train_recroll
from backtrail.training.policy import Policy
from backtrail.training.reinforcement import RecRollTrainer, collate
from backtrail.training.rollouts import RolloutWorker
from backtrail.training.rows import Row
from support import toy
from support.families import tiny_family
from support.models import SMOL, tiny_tokenizer


def share_right(folder):
    graph = create_recroll(
        TransformersBackend(folder), toy.SETTINGS, verifier=toy.ends_in_round_two
    )
    worker = RolloutWorker(graph, task := load_task(toy.TASK))
    runs = worker.gather(worker.rollout(task[seed % len(task)], seed) for seed in range(40))
    return sum(run.result["answer"] == "blue" for run in runs) / len(runs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("credit", "learns"),
    [("uniform", True), ("none", False), ("value", True)],
)
def test_the_first_summary_is_learned_only_with_credit_carried_back(
    toy_model, tmp_path, credit, learns
):
    folder = toy.train(
        toy_model, tmp_path, steps=12, training={"credit": credit, "summary_weight": 0}
    )
    assert share_right(toy_model) < 0.3
    assert share_right(folder) > 0.7 if learns else share_right(folder) < 0.3


def test_training_computes_the_probabilities_that_the_rollout_recorded(tiny_folder, tmp_path):
    task = load_task([{"question": "One?", "answer": "1"}])
    settings = RecRollSettings.paper(max_rounds=2, max_new_tokens=6, max_summary_tokens=4)
    training = TrainingSettings(group_size=2, questions_per_step=1, learning_rate=0.01)
    graph_on = partial(create_recroll, settings=settings)
    policy = Policy(str(tiny_folder), training, graph_on, tmp_path, progress=False)
    spread = {lambda result, example: sum(result["rounds"][0]["probs"]): 1}
    trainer = RecRollTrainer(policy, task, spread, tmp_path, steps=2)

    def recorded_calls():
        worker = RolloutWorker(policy.graph, task, temperature=1.0, max_answer_tokens=2)
        [run] = worker.gather([worker.rollout(task[0], 0)])
        return [call for one in run.result["rounds"] for call in one["calls"]]

    before = recorded_calls()
    trainer.train()
    calls = recorded_calls()
    assert calls[0]["probs"] != pytest.approx(before[0]["probs"], rel=0.01)
    batch = collate([(Row(call["context"], call["token_ids"]), 1.0) for call in calls])
    ids, mask = (
        torch.cat([batch[f"prompt_{part}"], batch[f"completion_{part}"]], 1)
        for part in ("ids", "mask")
    )
    logs, *_ = trainer._get_per_token_logps_and_entropies(
        trainer.model, ids, mask, batch["completion_ids"].shape[1]
    )
    computed = logs[batch["tool_mask"].bool()].exp().tolist()
    assert computed == pytest.approx([p for call in calls for p in call["probs"]], rel=1e-3)


def test_a_mixtures_router_loss_does_not_grow_with_the_number_of_passes(tmp_path):
    model = tiny_family("mixtral").cpu()
    model.config.router_aux_loss_coef = 1.0
    for part in (model, tiny_tokenizer()):
        part.save_pretrained(tmp_path / "base")
    # The routers see the same tokens in each row, and the rows' own loss is all but nothing.
    ids = list(range(1, 12))
    weights = {Row(ids[:cut], ids[cut:]): 1e-5 for cut in range(1, 9)}

    def gradient(size, weights):
        training = TrainingSettings(group_size=2, questions_per_step=1, rows_per_pass=size)
        policy = Policy(str(tmp_path / "base"), training, create_recroll, tmp_path, progress=False)
        trainer = RecRollTrainer(policy, load_task(toy.TASK), {}, tmp_path, steps=1)
        trainer._add_gradient(trainer.model, weights)
        return torch.cat([w.grad.flatten() for w in policy.model.parameters() if w.requires_grad])

    whole = gradient(8, weights)
    assert whole.norm() > 0.01
    for size in (1, 3):
        assert (gradient(size, weights) - whole).norm() < 1e-3 * whole.norm()
    assert not gradient(8, {}).any()


def test_training_asks_for_the_tokenizer_that_has_the_chat_template(
    toy_model, tmp_path, monkeypatch
):
    load, asked = AutoTokenizer.from_pretrained, []
    monkeypatch.setattr(
        AutoTokenizer, "from_pretrained", lambda name, **kw: asked.append(kw) or load(name, **kw)
    )
    Policy(str(toy_model), TrainingSettings(), create_recroll, tmp_path, progress=False)
    assert [options.get("mistral_format") for options in asked] == [False]


def test_no_row_is_dropped_however_they_are_split_into_passes(toy_model, tmp_path):
    logs = [
        toy.log_of(toy.train(toy_model, tmp_path / str(n), steps=1, training={"rows_per_pass": n}))
        for n in (3, 1000)
    ]
    assert logs[0][0]["grad_norm"] == pytest.approx(logs[1][0]["grad_norm"], rel=1e-4)
    assert logs[0][0]["grad_norm"] > 0


@pytest.mark.slow
def test_a_cold_start_on_its_own_right_runs(toy_model, tmp_path):
    training = {"cold_start_epochs": 20, "cold_start_rate": 0.02, "group_size": 12}
    assert share_right(toy.train(toy_model, tmp_path, steps=0, training=training)) > 0.7


@pytest.mark.slow
def test_a_real_model_learns_to_write_the_summary_that_it_is_shown(tmp_path):
    words = ["apple", "river", "stone", "cloud", "tiger", "lemon", "piano", "ocean", "candle"]
    task = [{"question": f"Keep {word}.", "answer": word} for word in words]
    shown = [
        {**row, "rounds": [{"text": "Kept.", "summary": row["answer"]}, {"text": row["answer"]}]}
        for row in task[:-1]
    ]
    wording = {"system_prompt": "Go.", "summary_template": "[{summary}]", "temperature": 0}
    settings = RecRollSettings(
        max_rounds=2, max_new_tokens=5, max_summary_tokens=4, max_answer_tokens=4, **wording
    )
    training = TrainingSettings(
        cold_start_epochs=2, cold_start_rate=2e-3, group_size=2, questions_per_step=1
    )
    folder = train_recroll(
        SMOL,
        task,
        out=tmp_path,
        settings=settings,
        demonstrations=shown,
        steps=1,
        training=training,
    )
    backend = TransformersBackend(folder)
    result = create_recroll(backend).invoke({"question": "Keep candle."})
    assert (result["rounds"][0]["summary"], result["answer"]) == ("candle", "candle")
    assert isinstance(backend._engine._runner, TreeRunner)
    assert [*load_results(folder / "held_out").methods] == ["untrained", "cold start", "step 1"]
