"""Takes a model through the stages that its folder does not hold yet, and scores each."""

import logging
import shutil
from contextlib import nullcontext, suppress
from dataclasses import fields
from pathlib import Path

import torch
from accelerate import PartialState
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.sft_config import SFTConfig

from ..nodes.runtime.saving import replacing
from .checkpoints import STATE_NAME, last_checkpoint
from .cold_start import NO_REWARD_ADVICE, cold_start
from .folder import TrainingFolder
from .held_out import score
from .job import Job
from .policy import Policy
from .reinforcement import RecRollTrainer
from .running import run_trainer
from .settings import TrainingSettings

_log = logging.getLogger(__name__)


def run_stages(job: Job, folder: TrainingFolder, *, steps: int, progress: bool) -> None:
    _check_trainer_options(job.training, steps)
    processes = PartialState(cpu=not torch.accelerator.is_available())
    policy = Policy(job, processes, folder.path)
    with folder.locked() if processes.is_main_process else nullcontext():
        folder.read()  # another training may have ended while the model loaded
        done, checkpoint = last_checkpoint(folder.reinforcement)
        if steps < (reached := max(done, folder.step)):
            raise ValueError(f"{folder.path} is already at step {reached}, and steps is {steps}.")
        stages = _Stages(job, policy, folder, progress=progress)
        try:
            stages.run(steps, done, checkpoint)
        except BaseException:
            if processes.is_main_process:
                with suppress(OSError):  # the first error says more
                    folder.save()  # notes the functions' state, for a call in this same process
            raise


class _Stages:
    def __init__(self, job: Job, policy: Policy, folder: TrainingFolder, *, progress: bool) -> None:
        self._job, self._policy, self._folder, self._progress = job, policy, folder, progress

    def run(self, steps: int, done: int, checkpoint: Path | None) -> None:
        job, policy, folder = self._job, self._policy, self._folder
        self._save_record()
        if steps > done and f"step {steps}" in folder.stages and _has_adapter(folder.path):
            return  # it is finished, and only its checkpoint is gone
        if done < folder.step:
            _log.warning(
                "Step %d has no checkpoint, so training starts from step %d.", folder.step, done
            )
        self._finish("untrained")
        if job.training.cold_start_epochs and self._warm_up(done):
            if not (done or folder.step):
                policy.save_adapter(folder.path)
            self._finish("cold start")
        elif not steps:
            raise ValueError(
                f"No run was right, so there is nothing to learn from. {NO_REWARD_ADVICE}"
            )
        if steps > done:
            options = {"steps": steps, "progress": self._progress}
            trainer = RecRollTrainer(policy, job.task, job.rewards, folder.reinforcement, **options)
            run_trainer(trainer, checkpoint, self._save_record)
        elif checkpoint:
            policy.load_adapter(checkpoint)
            if policy.processes.is_main_process:  # a kill may have come before the log was written
                with replacing(folder.reinforcement / STATE_NAME) as draft:
                    shutil.copyfile(checkpoint / STATE_NAME, draft)
        if steps:
            folder.step = steps
            self._save_record()
            policy.save_adapter(folder.path)
            self._finish(f"step {steps}")

    def _warm_up(self, done: int) -> bool:
        """Trains or loads the cold start's adapter. Returns False if there is none."""
        job, policy, folder = self._job, self._policy, self._folder
        if _has_adapter(folder.cold_start):
            policy.load_adapter(folder.cold_start)
            return True
        # A checkpoint has no need of it, or an earlier call found no right run.
        if done or (folder.reinforcement.exists() and "cold start" not in folder.stages):
            return False
        arguments = (policy, job.task, job.rows, folder.cold_start, self._save_record)
        if is_trained := cold_start(*arguments, progress=self._progress):
            policy.save_adapter(folder.cold_start)
        return is_trained

    def _finish(self, stage: str) -> None:
        folder = self._folder
        if stage not in folder.stages:
            folder.stages[stage] = score(
                self._policy, self._job.held_out, stage, folder.held_out, progress=self._progress
            )
        self._save_record()

    def _save_record(self) -> None:
        processes = self._policy.processes
        processes.wait_for_everyone()
        if processes.is_main_process:
            self._folder.save()
        processes.wait_for_everyone()


def _has_adapter(folder: Path) -> bool:
    return all(
        (folder / f"adapter_{name}").exists() for name in ("config.json", "model.safetensors")
    )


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
