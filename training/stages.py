"""Takes a model through the stages that its folder does not hold yet, and scores each."""

import shutil
from contextlib import nullcontext
from dataclasses import fields

import torch
from accelerate import PartialState
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.sft_config import SFTConfig

from .cold_start import NO_REWARD_ADVICE, cold_start
from .folder import TrainingFolder
from .held_out import score
from .job import Job
from .policy import Policy
from .reinforcement import RecRollTrainer
from .running import last_checkpoint, run_trainer
from .settings import TrainingSettings


def run_stages(job: Job, folder: TrainingFolder, *, steps: int, progress: bool) -> None:
    _check_trainer_options(job.training, steps)
    processes = PartialState(cpu=not torch.accelerator.is_available())
    policy = Policy(job, processes)
    with folder.locked() if processes.is_main_process else nullcontext():
        _run(job, policy, folder, steps=steps, progress=progress)


def _run(job: Job, policy: Policy, folder: TrainingFolder, *, steps: int, progress: bool) -> None:
    done, checkpoint = last_checkpoint(folder.reinforcement)
    if steps < done:
        raise ValueError(f"{folder.path} is already at step {done}, and steps is {steps}.")
    processes = policy.processes

    def save_record() -> None:
        processes.wait_for_everyone()
        if processes.is_main_process:
            folder.save()
        processes.wait_for_everyone()

    def finish(stage: str) -> None:
        if stage not in folder.stages:
            held_out = job.held_out
            folder.stages[stage] = score(
                policy, held_out, stage, folder.held_out, progress=progress
            )
            save_record()

    save_record()
    finish("untrained")
    if job.training.cold_start_epochs and _warm_up(job, policy, folder, progress=progress):
        if not done:
            policy.save_adapter(folder.path)
        finish("cold start")
    elif not steps:
        raise ValueError(f"No run was right, so there is nothing to learn from. {NO_REWARD_ADVICE}")
    if steps > done:
        options = {"steps": steps, "progress": progress}
        run_trainer(RecRollTrainer(policy, job.task, job.rewards, folder.reinforcement, **options))
    elif checkpoint:
        policy.load_adapter(checkpoint)
        if processes.is_main_process:  # a kill may have come before the trainer wrote its log
            shutil.copy(checkpoint / "trainer_state.json", folder.reinforcement)
    if steps:
        policy.save_adapter(folder.path)
        finish(f"step {steps}")


def _check_trainer_options(training: TrainingSettings, steps: int) -> None:
    """Refuses at once what a stage would fail on, perhaps hours later, or would get wrong."""
    options = training.trainer_options
    for name, instead in {"output_dir": "out", "max_steps": "steps"}.items():
        if name in options:
            raise ValueError(f"trainer_options cannot set {name}. Give {instead}.")
    if steps and (options.get("beta") or options.get("gradient_accumulation_steps", 1) != 1):
        raise ValueError(
            "trainer_options cannot set beta or gradient_accumulation_steps. For larger "
            "steps, raise questions_per_step."
        )
    for config, is_used in ((SFTConfig, training.cold_start_epochs), (GRPOConfig, steps)):
        if is_used and (unknown := options.keys() - {field.name for field in fields(config)}):
            raise ValueError(
                f"trainer_options go to every stage, and TRL's {config.__name__} has no "
                f"{min(unknown)!r}."
            )


def _warm_up(job: Job, policy: Policy, folder: TrainingFolder, *, progress: bool) -> bool:
    """Trains or loads the cold start's adapter. Returns False if there is none."""
    if (folder.cold_start / "adapter_config.json").exists():  # PEFT writes it last
        policy.load_adapter(folder.cold_start)
        return True
    if folder.reinforcement.exists():  # an earlier call found no right run
        return False
    if is_trained := cold_start(policy, job.task, job.rows, folder.cold_start, progress=progress):
        policy.save_adapter(folder.cold_start)
    return is_trained
