"""Runs one of TRL's trainers as a long job: from its last checkpoint, with one progress bar."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, ProgressCallback, Trainer

_SHOWN = ("loss", "rewards/score/mean")


def last_checkpoint(folder: Path) -> tuple[int, Path | None]:
    """Returns the newest whole checkpoint and its step. The trainer's state is written last."""
    found: list[tuple[int, Path | None]] = [(0, None)]
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            found.append((json.loads(path.read_bytes())["global_step"], path.parent))
    return max(found, key=lambda pair: pair[0])


def run_trainer(trainer: Trainer) -> None:
    trainer.remove_callback(PrinterCallback)
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_Bar())
    _, checkpoint = last_checkpoint(Path(str(trainer.args.output_dir)))
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.save_state()


class _Bar(ProgressCallback):
    """Shows the latest figures in the bar. The stock one prints all of them at every step."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is not None:
            self.training_bar.set_description(Path(args.output_dir).name.replace("_", " "), False)
            self.training_bar.set_postfix({name: logs[name] for name in _SHOWN if name in logs})
