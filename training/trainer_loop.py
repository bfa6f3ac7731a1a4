"""Runs one of TRL's trainers as a long job: from a checkpoint, with one progress bar."""

import errno
import shutil
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback

from ..nodes.runtime.files import naming_the_file, replacing
from .checkpoints import STATE_NAME
from .progress import about, tell

_SHOWN = ("loss", "rewards/score/mean")
_STEPS_TIMED = 3


def run_trainer(
    trainer: Trainer, checkpoint: Path | None, before_saving: Callable[[], None]
) -> None:
    """Trains from `checkpoint`, and calls `before_saving` before it writes each new one."""
    folder, save = Path(str(trainer.args.output_dir)), trainer._save_checkpoint

    def save_checkpoint(model: Any, trial: Any) -> None:
        before_saving()
        with saving_weights(folder / f"checkpoint-{trainer.state.global_step}"):
            save(model, trial)

    trainer._save_checkpoint = save_checkpoint
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_Bar())
    trainer.add_callback(_Estimate())
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    if trainer.is_world_process_zero():
        with replacing(folder / STATE_NAME) as draft:
            trainer.state.save_to_json(str(draft))


@contextmanager
def saving_weights(folder: Path) -> Generator[None]:
    """Turns a failure to write into an `OSError`. torch's own speaks only of a position."""
    try:
        with naming_the_file(folder):
            yield
    except (RuntimeError, SafetensorError) as error:
        if isinstance(error, RuntimeError) and "inline_container" not in str(error):
            raise
        free = shutil.disk_usage(folder.parent).free // 10**6
        cause = f"Cannot write the weights, with {free:,} MB free on the disk ({error})"
        raise OSError(errno.EIO, cause, str(folder)) from error


class _Bar(ProgressCallback):
    """Shows the latest figures in the bar. The stock one prints all of them at every step."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is not None:
            self.training_bar.set_description(_stage(args), False)
            self.training_bar.set_postfix({name: logs[name] for name in _SHOWN if name in logs})


class _Estimate(TrainerCallback):
    """Says how long the stage will take. The first step also warms up, so it is not timed."""

    def __init__(self) -> None:
        self._ends: list[float] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if len(self._ends) > _STEPS_TIMED:
            return
        self._ends.append(time.monotonic())
        left = state.max_steps - state.global_step
        if len(self._ends) > _STEPS_TIMED and left and state.is_world_process_zero:
            seconds = left * (self._ends[-1] - self._ends[0]) / _STEPS_TIMED
            message = f"The other {left} steps of {_stage(args)} will take {about(seconds)}."
            tell(message, progress=not args.disable_tqdm)


def _stage(args: Any) -> str:
    is_imitation = Path(args.output_dir).name == "cold_start"
    return "fine-tuning" if is_imitation else "reinforcement learning"
