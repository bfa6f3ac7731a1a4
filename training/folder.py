"""The folder that training writes: its record, and whether a call may resume there."""

import json
import logging
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..experiments.store import library_versions, locked
from ..graphs.fingerprint import Parts, parts_of
from ..llm_backends.common.identity import digest_of, former_default_advice
from ..llm_backends.common.training_record import RECORD_FORMAT, RECORD_NAME, read_record
from ..nodes.runtime.files import DRAFT_SUFFIX, replacing

Digests = dict[str, dict[str, str | None]]
"""For each function, the digest of each part, or None for state. No name or value is stored."""

UNTRAINED = "untrained"
"""The record's name for the stage before any training."""

_USERS_NAME = re.compile(r"(?!(func|args|keywords)$)[^\W\d_]\w*")  # not a part of a partial
# These change no result, so a run may resume with others.
_FREE_TO_CHANGE = {"keep", "save_steps", "score_steps", "trainer_options"}
_LOCK = ".training.lock"
_DIGESTS = {
    "selector": "another selector",
    "task": "another set of training questions",
    "held_out": "another set of held-out questions",
    "demonstration": "other demonstrations",
    "weights": "other weights, or another revision, of the model",
}

_log = logging.getLogger(__name__)


class FunctionWatcher:
    """Notices when the verifier, a reward or the metric is not the one that training began with.

    It stores a digest of each part of a function, so that it can say which part differs. A part
    that changes while training runs, such as a count of calls, is state, and is not compared.
    """

    def __init__(self, functions: Mapping[str, object]) -> None:
        self._functions = functions
        self._at_first = {name: parts_of(function) for name, function in functions.items()}

    def difference(self, stored: Digests) -> str | None:
        """Names the first function that differs from the stored one, and where."""
        for name, parts in self._at_first.items():
            before = stored.get(name, {})
            for path, digest in _digests(parts, parts, before).items():
                if digest and before.get(digest_of(path), digest) != digest:
                    where = [key for key in path if _USERS_NAME.fullmatch(key)]
                    return f"another {name}" + (f" (see its {where[0]})" if where else "")
        return None

    def digests(self, stored: Digests) -> Digests:
        """Returns what to store. Whatever has changed since this call began is marked as state."""
        found: Digests = {}
        for name, function in self._functions.items():
            digests = _digests(self._at_first[name], parts_of(function), stored.get(name, {}))
            found[name] = {digest_of(path): digest for path, digest in digests.items()}
        return found


def _digests(
    at_first: Parts, now: Parts, stored: Mapping[str, str | None]
) -> dict[tuple[str, ...], str | None]:
    state = {
        path
        for path, text in at_first.items()
        if now.get(path) != text or stored.get(digest_of(path), "") is None
    }
    return {
        path: None if path in state else digest_of(text)
        for path, text in at_first.items()
        if not any(path[:length] in state for length in range(len(path)))
    }


class TrainingFolder:
    """A new or empty folder, or one in which the same training has begun."""

    def __init__(self, path: Path, plan: dict[str, Any], functions: Mapping[str, object]) -> None:
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path} is a file. Give a folder to write the adapter in.")
        self.path, self.held_out = path, path / "held_out"
        self.cold_start, self.reinforcement = path / "cold_start", path / "reinforcement"
        self._plan, self._functions = json.loads(json.dumps(plan)), FunctionWatcher(functions)
        self.read()

    def locked(self) -> AbstractContextManager[object]:
        """Keeps out a second training, which would overwrite this one's checkpoints."""
        return locked(self.path / _LOCK, f"Another training is writing to {self.path}.")

    def save(self) -> None:
        """Writes the record, also beside the cold start's adapter, which needs the settings too."""
        if self._may_hold_a_token:  # format 1 pickled it into these files, which nothing reads
            for stage in (self.cold_start, self.reinforcement):
                for arguments in stage.glob("**/training_args.bin"):
                    arguments.unlink()
            self._may_hold_a_token = False
        self._digests = self._functions.digests(self._digests)
        record = {
            "format": RECORD_FORMAT,
            **self._plan,
            "versions": library_versions(),
            "stages": self.stages,
            "step": self.step,
            "kept": self.kept,
            "stopped": self.stopped,
            "functions": self._digests,
        }
        for folder in [self.path, *[self.cold_start] * self.cold_start.is_dir()]:
            with replacing(folder / RECORD_NAME) as draft:
                draft.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def read(self) -> None:
        """Reads the record, and refuses a folder that holds anything but this training."""
        path, stored = self.path, read_record(self.path) or {}
        if not stored and {*path.glob("*")} - {*path.glob(f"*{DRAFT_SUFFIX}"), path / _LOCK}:
            raise ValueError(f"{path} holds other files, which training could overwrite.")
        if stored and (begun := stored.get("begun_by", "train_recroll")) != self._plan["begun_by"]:
            raise self._refusal(f"{begun}, not {self._plan['begun_by']}", None)
        self._may_hold_a_token = stored.get("format") == 1
        stored = _upgraded(stored, path)
        self.stages: dict[str, float | None] = stored["stages"]
        """The finished stages, with their scores on the held-out questions."""
        self.step: int = stored["step"]
        """The latest step that has been finished as a stage."""
        self.kept: str | None = stored["kept"]
        """The stage whose adapter the folder holds."""
        self.stopped: str | None = stored["stopped"]
        """Why reinforcement learning was stopped early."""
        self._digests: Digests = stored["functions"]
        if not self.cold_start.exists():
            stored.pop("min_confidence", None)  # it may change until the rows are chosen
        if difference := _difference(stored, self._plan):
            is_weights = difference == _DIGESTS["weights"]
            is_model = difference.startswith("another model")
            advice = former_default_advice(stored["model"]) if is_model else ""
            raise self._refusal(difference, "weights" if is_weights else None, advice)
        if difference := self._functions.difference(self._digests):
            raise self._refusal(difference, "functions")

    def _refusal(self, difference: str, key_to_waive: str | None, more: str = "") -> ValueError:
        advice = (
            "To train that adapter further, give it as the model, and a new folder."
            if (self.path / "adapter_config.json").exists()
            else "It has no adapter yet. To begin anew, delete it or give a new folder."
        )
        if key_to_waive:
            advice += f' If the change is harmless, delete "{key_to_waive}" from {RECORD_NAME}.'
        return ValueError(f"{self.path} holds a training run with {difference}.{more} {advice}")


def has_adapter(folder: Path) -> bool:
    return all(
        (folder / f"adapter_{name}").exists() for name in ("config.json", "model.safetensors")
    )


def _upgraded(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns a record of any format, or an empty one, with the keys and meanings of today's."""
    record = {"stages": {}, "functions": {}, "stopped": None, **record}
    steps = [int(found[1]) for one in record["stages"] if (found := re.match(r"step (\d+)$", one))]
    record["step"] = max([record.get("step", 0), *steps])
    last = f"step {record['step']}" if record["step"] else "cold start"
    record.setdefault("kept", last if has_adapter(folder) else None)
    if record.get("format") == 1 and "partial" in (record.get("reward") or ()):
        del record["reward"]  # such a reward now has its function's name
    if record["functions"] and _python(record.get("versions")) != _python(library_versions()):
        _log.warning("Training began on another Python, so a changed reward goes unnoticed.")
        record["functions"] = {}
    return record


def _python(versions: dict[str, str] | None) -> list[str]:
    """Returns as much of Python's version as decides its bytecode."""
    return (versions or {}).get("python", "").split(".")[:2]


def _difference(stored: dict[str, Any], plan: dict[str, Any]) -> str | None:
    """Describes the first difference between two plans, ignoring settings that one lacks."""
    # First, since demonstrations imply a setting whose difference would be reported instead.
    if "demonstration" in stored.keys() & plan and bool(stored["demonstration"]) != bool(
        plan["demonstration"]
    ):
        return "demonstrations" if stored["demonstration"] else "no demonstrations"
    for name in [name for name in plan if name in stored and name not in _FREE_TO_CHANGE]:
        if name in ("settings", "search", "training"):
            if inner := _difference(stored[name], plan[name]):
                return inner
        elif stored[name] != plan[name]:
            return _DIGESTS.get(name) or f"another {name}: {stored[name]!r:.200}"
    return None
