"""Runs one of TRL's trainers as a long job: from a checkpoint, with one progress bar."""

import errno
import shutil
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PrinterCallback, ProgressCallback, Trainer

from ..nodes.runtime.saving import naming_the_file, replacing
from .checkpoints import STATE_NAME

_SHOWN = ("loss", "rewards/score/mean")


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
            self.training_bar.set_description(Path(args.output_dir).name.replace("_", " "), False)
            self.training_bar.set_postfix({name: logs[name] for name in _SHOWN if name in logs})
