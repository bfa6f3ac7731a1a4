"""Takes a model through the stages that its folder does not hold yet, and keeps the best."""

import logging
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.sft_config import SFTConfig

from ..nodes.runtime.files import replacing
from .base_job import BaseJob
from .best_checkpoint import UNTRAINED, better, fall, shortfall
from .checkpoints import STATE_NAME, last_checkpoint
from .cold_start import cold_start
from .criterion import collapse
from .folder import TrainingFolder, has_adapter
from .held_out import score
from .job import Job
from .own_runs import NO_REWARD_ADVICE
from .policy import Policy
from .reinforcement import RecRollTrainer
from .settings import TrainingSettings
from .trainer_loop import run_trainer

_UNSCORED = (
    "No held-out score is known, so the adapter may be worse than the model. Give some questions "
    "with answers as held_out, or compare the two yourself."
)

_log = logging.getLogger(__name__)


def run_stages(job: BaseJob, folder: TrainingFolder, *, steps: int, progress: bool) -> None:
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
    if processes.is_main_process:
        outcome = shortfall(folder.kept or "", folder.stages) if job.held_out else _UNSCORED
        for message in filter(None, [folder.stopped, outcome]):
            _log.warning("%s", message)


class _Stages:
    def __init__(
        self, job: BaseJob, policy: Policy, folder: TrainingFolder, *, progress: bool
    ) -> None:
        self._job, self._policy, self._folder, self._progress = job, policy, folder, progress
        self._keeps_best = job.training.keep == "best"

    def run(self, steps: int, done: int, checkpoint: Path | None) -> None:
        job, folder = self._job, self._folder
        folder.stopped = folder.stopped if self._keeps_best else None
        self._save_record()
        if steps > done and f"step {steps}" in folder.stages and has_adapter(folder.path):
            return  # it is finished, and only its checkpoint is gone
        if done < folder.step:
            _log.warning(
                "Step %d has no checkpoint, so training starts from step %d.", folder.step, done
            )
        self._score(UNTRAINED)
        if job.training.cold_start_epochs and self._warm_up(done):
            self._finish(job.imitation)
        elif not steps:
            raise ValueError(
                f"No run was right, so there is nothing to learn from. {NO_REWARD_ADVICE}"
            )
        if steps and isinstance(job, Job):
            self._reinforce(job, steps, done, checkpoint)

    def _warm_up(self, done: int) -> bool:
        """Trains or loads the cold start's adapter. Returns False if there is none."""
        job, policy, folder = self._job, self._policy, self._folder
        if has_adapter(folder.cold_start):
            policy.load_adapter(folder.cold_start)
            return True
        # A checkpoint has no need of it, or an earlier call found no right run.
        if done or (folder.reinforcement.exists() and job.imitation not in folder.stages):
            return False
        rows = partial(job.rows_for, policy, folder, progress=self._progress)
        arguments = (policy, rows, folder.cold_start, self._save_record)
        if is_trained := cold_start(*arguments, progress=self._progress):
            policy.save_adapter(folder.cold_start)
        return is_trained

    def _reinforce(self, job: Job, steps: int, done: int, checkpoint: Path | None) -> None:
        policy, folder = self._policy, self._folder

        def is_due(step: int) -> bool:
            is_on_the_way = bool(job.held_out) and step % job.training.score_steps == 0
            return is_on_the_way or step in (steps, folder.step) or bool(folder.stopped)

        if checkpoint and is_due(done):  # a kill may have come before its score, or the log
            policy.load_adapter(checkpoint)
            if policy.processes.is_main_process:
                with replacing(folder.reinforcement / STATE_NAME) as draft:
                    shutil.copyfile(checkpoint / STATE_NAME, draft)
            self._finish_step(done, steps)
        if steps > done and not folder.stopped:
            options = {"steps": steps, "progress": self._progress}
            trainer = RecRollTrainer(policy, job.task, job.rewards, folder.reinforcement, **options)
            finish = partial(self._finish_step, steps=steps)
            trainer.add_callback(_Watch(is_due, finish, self._stops))
            run_trainer(trainer, checkpoint, self._save_record)

    def _finish_step(self, step: int, steps: int) -> None:
        folder, stage = self._folder, f"step {step}"
        folder.step = max(folder.step, step)
        self._finish(stage)
        if step < steps and self._stops(step, fall(stage, folder.stages, len(self._job.held_out))):
            self._save_record()

    def _stops(self, step: int, cause: str | None) -> bool:
        """Notes a cause to stop, if there is one, and tells whether training is to stop."""
        if cause and self._keeps_best and not self._folder.stopped:
            self._folder.stopped = (
                f"Training stopped at step {step}: {cause}. Try a longer cold start or a lower "
                "learning_rate in a new folder, or go on with the setting keep=last."
            )
        return bool(self._folder.stopped)

    def _finish(self, stage: str) -> None:
        """Scores the model as it is now, and leaves the folder with the adapter to keep."""
        folder = self._folder
        # A step that is played again may come out otherwise than when it was scored.
        is_scored_already = folder.stages.get(stage) is not None
        self._score(stage)
        scores = folder.stages if self._keeps_best else {}
        held = folder.kept if has_adapter(folder.path) else None
        best = better(better(stage, held or stage, scores), UNTRAINED, scores)
        self._policy.processes.wait_for_everyone()
        if best != held or (best == stage and not is_scored_already):
            self._policy.save_adapter(folder.path, untrained=best == UNTRAINED)
        folder.kept = best
        self._save_record()

    def _score(self, stage: str) -> None:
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


class _Watch(TrainerCallback):
    """Has the steps that are due saved and then scored, and ends training that does harm."""

    def __init__(
        self,
        is_due: Callable[[int], bool],
        finish: Callable[[int], None],
        stops: Callable[[int, str | None], bool],
    ) -> None:
        self._is_due, self._finish, self._stops = is_due, finish, stops

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stops(state.global_step, collapse(state.log_history))
        control.should_save |= self._is_due(state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_due(state.global_step):
            self._finish(state.global_step)
        control.should_training_stop |= self._stops(state.global_step, None)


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
