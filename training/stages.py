"""Runs the stages that a folder does not hold yet, scores each, and keeps the best."""

import logging
import math
import shutil
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.sft_config import SFTConfig

from ..experiments import Task
from ..nodes.runtime.files import replacing
from .cold_start import NO_REWARD_ADVICE, cold_start
from .folder import UNTRAINED, TrainingFolder, has_adapter
from .job import Job
from .policy import Policy
from .reinforcement import RecRollTrainer, collapse
from .rollouts import RUNS_AT_ONCE
from .settings import TrainingSettings
from .trainer import STATE_NAME, last_checkpoint, run_trainer

_UNSCORED = (
    "No held-out score is known, so the adapter may be worse than the model. Give some questions "
    "with answers as held_out, or compare the two yourself."
)

Scores = Mapping[str, float | None]

_STANDARD_ERRORS = 2

_log = logging.getLogger(__name__)


def run_stages(job: Job, *, progress: bool) -> Path:
    """Does whatever part of the job its folder does not hold yet, and returns the folder."""
    folder = TrainingFolder(job.out, job.plan(), job.functions())
    _check_trainer_options(job.training, job.steps)
    policy = Policy(job.model, job.training, job.graph_on, job.out, progress=progress)
    is_main = policy.processes.is_main_process
    with folder.locked() if is_main else nullcontext():
        folder.read()  # another training may have ended while the model loaded
        done, checkpoint = last_checkpoint(folder.reinforcement)
        if job.steps < (reached := max(done, folder.step)):
            raise ValueError(f"{job.out} is already at step {reached}, and steps is {job.steps}.")
        try:
            _Stages(job, policy, folder).run(done, checkpoint)
        except BaseException:
            if is_main:
                with suppress(OSError):  # the first error says more
                    folder.save()  # notes the functions' state, for a call in this same process
            raise
    if is_main:
        outcome = _shortfall(folder.kept or "", folder.stages) if job.held_out else _UNSCORED
        for message in filter(None, [folder.stopped, outcome]):
            _log.warning("%s", message)
    return job.out


def score(policy: Policy, task: Task, stage: str, out: Path) -> float | None:
    """Returns the current model's mean score over all processes, or None without questions."""
    policy.clear_cache()
    results = policy.evaluate_share({stage: policy.graph}, task, out=out, concurrency=RUNS_AT_ONCE)
    scores = gather_object(results.to_pandas()["score"].tolist() if results else [])
    return mean(scores) if scores else None


class _Stages(TrainerCallback):
    """Runs the stages in order. As a callback, it scores RL's steps and stops it early."""

    def __init__(self, job: Job, policy: Policy, folder: TrainingFolder) -> None:
        self._job, self._policy, self._folder = job, policy, folder
        self._keeps_best = job.training.keep != "last"
        self._supervised = "distilled" if job.begun_by == "distil" else "cold start"

    def run(self, done: int, checkpoint: Path | None) -> None:
        """Goes on from `checkpoint`, which has `done` steps of reinforcement learning."""
        steps, folder = self._job.steps, self._folder
        folder.stopped = folder.stopped if self._keeps_best else None
        self._save_record()
        if steps > done and f"step {steps}" in folder.stages and has_adapter(folder.path):
            return  # it is finished, and only its checkpoint is gone
        if done < folder.step:
            _log.warning(
                "Step %d has no checkpoint, so training starts from step %d.", folder.step, done
            )
        self._score(UNTRAINED)
        if self._job.training.cold_start_epochs and self._cold_start(done):
            self._finish(self._supervised)
        elif not steps:
            raise ValueError(
                f"No run was right, so there is nothing to learn from. {NO_REWARD_ADVICE}"
            )
        if steps:
            self._reinforce(done, checkpoint)

    def _cold_start(self, done: int) -> bool:
        """Trains or loads the supervised stage's adapter. Returns False if there is none."""
        policy, folder = self._policy, self._folder
        if has_adapter(folder.cold_start):
            policy.load_adapter(folder.cold_start)
            return True
        # A checkpoint has no need of it, or an earlier call found no right run.
        if done or (folder.reinforcement.exists() and self._supervised not in folder.stages):
            return False
        make_rows = partial(self._job.make_rows, policy)
        if is_trained := cold_start(policy, make_rows, folder.cold_start, self._save_record):
            policy.save_adapter(folder.cold_start)
        return is_trained

    def _reinforce(self, done: int, checkpoint: Path | None) -> None:
        job, policy, folder = self._job, self._policy, self._folder
        if checkpoint and self._is_due(done):  # a kill may have come before its score, or the log
            policy.load_adapter(checkpoint)
            if policy.processes.is_main_process:
                with replacing(folder.reinforcement / STATE_NAME) as draft:
                    shutil.copyfile(checkpoint / STATE_NAME, draft)
            self._finish_step(done)
        if job.steps > done and not folder.stopped:
            trainer = RecRollTrainer(policy, job.task, job.rewards, folder.reinforcement, job.steps)
            trainer.add_callback(self)
            run_trainer(trainer, checkpoint, self._save_record)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop_for(collapse(state.log_history), state.global_step)
        control.should_save |= self._is_due(state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_due(state.global_step):
            self._finish_step(state.global_step)
        control.should_training_stop |= bool(self._folder.stopped)

    def _is_due(self, step: int) -> bool:
        """Tells whether a step is to be saved and scored."""
        job, folder = self._job, self._folder
        is_on_the_way = bool(job.held_out) and step % job.training.score_steps == 0
        return is_on_the_way or step in (job.steps, folder.step) or bool(folder.stopped)

    def _finish_step(self, step: int) -> None:
        folder, stage = self._folder, f"step {step}"
        folder.step = max(folder.step, step)
        self._finish(stage)
        if step < self._job.steps:
            self._stop_for(fall(stage, folder.stages, len(self._job.held_out)), step)
            self._save_record()

    def _stop_for(self, cause: str | None, step: int) -> None:
        if cause and self._keeps_best and not self._folder.stopped:
            self._folder.stopped = (
                f"Training stopped at step {step}: {cause}. Try a longer cold start or a lower "
                "learning_rate in a new folder, or go on with the setting keep=last."
            )

    def _finish(self, stage: str) -> None:
        """Scores the model as it is now, and leaves the folder with the adapter to keep."""
        folder = self._folder
        # A step that is trained again may differ from the one that was scored, so keep that one.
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
            folder.stages[stage] = score(self._policy, self._job.held_out, stage, folder.held_out)
        self._save_record()

    def _save_record(self) -> None:
        processes = self._policy.processes
        processes.wait_for_everyone()
        if processes.is_main_process:
            self._folder.save()
        processes.wait_for_everyone()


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


def better(first: str, second: str, scores: Scores) -> str:
    """Returns the stage that scored higher; on a tie or without scores, the later one."""
    one, other = scores.get(first), scores.get(second)
    if one is None or other is None or math.isclose(one, other):
        return max(first, second, key=_place)
    return first if one > other else second


def fall(stage: str, scores: Scores, questions: int) -> str | None:
    """Describes how a stage is below the best before it, if by more than chance would explain."""
    known = {name: score for name, score in scores.items() if score is not None}
    if (now := known.get(stage)) is None:
        return None
    best = max((name for name in known if _place(name) <= _place(stage)), key=known.__getitem__)
    # The variance of a 0/1 score is an upper bound for that of any score from 0 to 1.
    middle = (now + known[best]) / 2
    error = math.sqrt(2 * middle * (1 - middle) / questions)
    if known[best] - now <= _STANDARD_ERRORS * error:
        return None
    return f"the held-out score fell from {100 * known[best]:.0f} ({best}) to {100 * now:.0f}"


def _shortfall(kept: str, scores: Scores) -> str | None:
    """Returns a warning if the kept stage is not the best, or is not the latest."""
    known = {name: 100 * score for name, score in scores.items() if score is not None}
    if kept not in known:
        return None
    best, last = max(known, key=known.__getitem__), max(known, key=_place)
    held = f'The folder holds the stage "{kept}", with a held-out score of {known[kept]:.1f}.'
    if known[best] > known[kept]:
        return f'{held} "{best}" scored {known[best]:.1f}.'
    if known[last] < known[kept]:
        return f'{held} "{last}" scored {known[last]:.1f}; the setting keep=last would replace it.'
    return None


def _place(stage: str) -> int:
    number = stage.removeprefix("step ")
    return -1 if stage == UNTRAINED else int(number) if number.isdecimal() else 0
