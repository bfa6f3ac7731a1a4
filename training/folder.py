"""The folder that training writes: its record, and whether a call may resume there."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..experiments.provenance import library_versions
from ..experiments.store import locked
from ..llm_backends.training_record import RECORD_FORMAT, RECORD_NAME, read_record

# These change no result, so a run may resume with others.
_FREE_TO_CHANGE = {"save_steps", "trainer_options"}
_UNFINISHED = f"{RECORD_NAME}.part"
_LOCK = ".training.lock"
_DIGESTS = {
    "task": "another set of training questions",
    "held_out": "another set of held-out questions",
    "demonstration": "other demonstrations",
}


class TrainingFolder:
    """A new or empty folder, or one in which the same training has begun."""

    def __init__(self, path: Path, plan: dict[str, Any]) -> None:
        self.path = path
        self.cold_start, self.reinforcement = path / "cold_start", path / "reinforcement"
        self.held_out = path / "held_out"
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path} is a file. Give a folder to write the adapter in.")
        plan = json.loads(json.dumps(plan))
        stored = read_record(path)
        if stored is None and {*path.glob("*")} - {path / _UNFINISHED, path / _LOCK}:
            raise ValueError(f"{path} holds other files, which training could overwrite.")
        if stored and (difference := _difference(stored, plan)):
            advice = (
                "To train that adapter further, give it as the model, and a new folder."
                if (path / "adapter_config.json").exists()
                else "It has no adapter yet. To begin anew, delete it or give a new folder."
            )
            raise ValueError(f"{path} holds a training run with {difference}. {advice}")
        self._record = {
            "format": RECORD_FORMAT,
            **plan,
            "versions": library_versions(),
            "stages": (stored or {}).get("stages", {}),
        }
        self.stages: dict[str, float | None] = self._record["stages"]
        """Those that are finished, with their scores on the held-out questions."""

    def locked(self) -> AbstractContextManager[object]:
        """Keeps out a second training, which would overwrite this one's checkpoints."""
        return locked(self.path / _LOCK, f"Another training is writing to {self.path}.")

    def save(self) -> None:
        """Writes the record, also beside the cold start's adapter, which needs the settings too."""
        text = json.dumps(self._record, indent=2) + "\n"
        for folder in [self.path, *[self.cold_start] * self.cold_start.is_dir()]:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / _UNFINISHED).write_text(text, encoding="utf-8")
            except OSError as error:
                raise ValueError(f"Cannot write to {folder}: {error.strerror}.") from error
            (folder / _UNFINISHED).replace(folder / RECORD_NAME)


def _difference(stored: dict[str, Any], plan: dict[str, Any]) -> str | None:
    """Describes the first difference between two plans, ignoring settings that one lacks."""
    # Demonstrations imply a setting, which would be named in their place.
    if "demonstration" in stored and bool(stored["demonstration"]) != bool(plan["demonstration"]):
        return "demonstrations" if stored["demonstration"] else "no demonstrations"
    for name in [name for name in plan if name in stored and name not in _FREE_TO_CHANGE]:
        if name in ("settings", "training"):
            if inner := _difference(stored[name], plan[name]):
                return inner
        elif stored[name] != plan[name]:
            return _DIGESTS.get(name) or f"another {name}: {stored[name]!r:.200}"
    return None
