"""Finds the checkpoint from which a stage can go on."""

import json
import logging
from pathlib import Path
from zipfile import ZipFile

from safetensors import safe_open
from transformers import TrainerState

STATE_NAME = "trainer_state.json"
_ALWAYS = (STATE_NAME, "adapter_config.json", "adapter_model.safetensors")
_UNLESS_ONLY_THE_MODEL = ("optimizer.*", "scheduler.pt", "rng_state*.pth")

_log = logging.getLogger(__name__)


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
    # The trainer would go on without a word where one of these is missing.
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
