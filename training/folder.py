"""The folder that training writes: its record, and whether a call may resume there."""

import json
from pathlib import Path
from typing import Any

from ..experiments.provenance import library_versions
from ..llm_backends.training_record import RECORD_FORMAT, RECORD_NAME, read_record

# These change no result, so a run may resume with others.
_FREE_TO_CHANGE = {"save_steps", "trainer_options"}


class TrainingFolder:
    """A new or empty folder, or one in which the same training has begun."""

    def __init__(self, path: Path, plan: dict[str, Any]) -> None:
        self.path = path
        self.cold_start, self.reinforcement = path / "cold_start", path / "reinforcement"
        self.held_out = path / "held_out"
        self._unfinished = path / f"{RECORD_NAME}.part"
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path} is a file. Give a folder to write the adapter in.")
        plan = json.loads(json.dumps(plan))
        stored = read_record(path)
        if stored is None and {*path.glob("*")} - {self._unfinished}:
            raise ValueError(f"{path} holds other files, which training could overwrite.")
        if stored and (name := _first_difference(stored, plan)):
            raise ValueError(
                f"{path} holds a training run with another {name}. To train that adapter further, "
                "give it as the model, and a new folder."
            )
        self._record = {
            "format": RECORD_FORMAT,
            **plan,
            "versions": library_versions(),
            "stages": (stored or {}).get("stages", {}),
        }
        self.stages: dict[str, float | None] = self._record["stages"]
        """Those that are finished, with their scores on the held-out questions."""

    def save(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._unfinished.write_text(json.dumps(self._record, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise ValueError(f"Cannot write to {self.path}: {error.strerror}.") from error
        self._unfinished.replace(self.path / RECORD_NAME)


def _first_difference(stored: dict[str, Any], plan: dict[str, Any]) -> str | None:
    """Names what differs. A setting that the stored run did not know yet does not."""
    for name in [name for name in plan if name in stored and name not in _FREE_TO_CHANGE]:
        if name in ("settings", "training"):
            if inner := _first_difference(stored[name], plan[name]):
                return inner
        elif stored[name] != plan[name]:
            return name.replace("held_out", "set of held-out questions")
    return None
