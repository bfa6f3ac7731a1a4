"""Runs one of TRL's trainers as a long job: resumable, with one progress bar."""

import errno
import json
import logging
import shutil
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from safetensors import SafetensorError, safe_open
from tqdm import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerState

from ..nodes.runtime.files import naming_the_file, replacing

_SHOWN = ("loss", "rewards/score/mean")
_STEPS_TIMED = 3
STATE_NAME = "trainer_state.json"
_ALWAYS = (STATE_NAME, "adapter_config.json", "adapter_model.safetensors")
_UNLESS_ONLY_THE_MODEL = ("optimizer.*", "scheduler.pt", "rng_state*.pth")

_log = logging.getLogger(__name__)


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
        trainer.add_callback(_ProgressBar())
    trainer.add_callback(_TimeEstimate())
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    if trainer.is_world_process_zero():
        with replacing(folder / STATE_NAME) as draft:
            trainer.state.save_to_json(str(draft))


@contextmanager
def saving_weights(folder: Path) -> Generator[None]:
    """Turns a failure to write into an `OSError`. torch's own error names no file or cause."""
    try:
        with naming_the_file(folder):
            yield
    except (RuntimeError, SafetensorError) as error:
        if isinstance(error, RuntimeError) and "inline_container" not in str(error):
            raise
        free = shutil.disk_usage(folder.parent).free // 10**6
        cause = f"Cannot write the weights, with {free:,} MB free on the disk ({error})"
        raise OSError(errno.EIO, cause, str(folder)) from error


class _ProgressBar(ProgressCallback):
    """Shows the latest figures in the bar. The stock one prints all of them at every step."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is not None:
            self.training_bar.set_description(_stage(args), False)
            self.training_bar.set_postfix({name: logs[name] for name in _SHOWN if name in logs})


class _TimeEstimate(TrainerCallback):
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
            message = f"The other {left} steps of {_stage(args)} will take {_roughly(seconds)}."
            tell(message, progress=not args.disable_tqdm)


def _stage(args: Any) -> str:
    is_imitation = Path(args.output_dir).name == "cold_start"
    return "fine-tuning" if is_imitation else "reinforcement learning"


def last_checkpoint(folder: Path) -> tuple[int, Path | None]:
    """Returns the newest whole checkpoint and its step, and warns of any damaged one after it."""
    numbered = (
        (path.name.removeprefix("checkpoint-"), path) for path in folder.glob("checkpoint-*")
    )
    found = [(int(number), path) for number, path in numbered if number.isdecimal()]
    for step, path in sorted(found, reverse=True):
        if not (damage := _damage(path, step)):
            return step, path
        _log.warning("Skipping %s, since %s.", path, damage)
    return 0, None


def _damage(checkpoint: Path, step: int) -> str | None:
    # The trainer would silently start afresh for any of these that is missing.
    is_full = any(any(checkpoint.glob(name)) for name in _UNLESS_ONLY_THE_MODEL)
    for name in _ALWAYS + _UNLESS_ONLY_THE_MODEL * is_full:
        if not any(checkpoint.glob(name)):
            return f"it has no {name}"
    for path in sorted(checkpoint.iterdir()):
        try:
            is_whole = _is_whole(path, step)
        except Exception:  # each reader has errors of its own
            is_whole = False
        if not is_whole:
            return f"its {path.name} is damaged"
    return None


def _is_whole(path: Path, step: int) -> bool:
    if path.name == STATE_NAME:
        return TrainerState.load_from_json(str(path)).global_step == step
    if path.name == "adapter_config.json":
        return "peft_type" in json.loads(path.read_bytes())
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as weights:
            return bool(weights.keys())
    if path.suffix in (".pt", ".pth"):
        with ZipFile(path) as archive:
            return archive.testzip() is None
    return True


def tell(message: str, *, progress: bool) -> None:
    """Writes a line above the progress bars, or logs it if there are none."""
    if progress:
        tqdm.write(message, file=sys.stderr)
    else:
        _log.info("%s", message)


def _roughly(seconds: float) -> str:
    if (minutes := round(seconds / 60)) < 2:
        return "a minute or so"
    return f"about {minutes} minutes" if minutes < 120 else f"about {round(minutes / 60)} hours"
