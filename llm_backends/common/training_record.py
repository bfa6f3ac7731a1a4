"""Reads the record that training leaves in an adapter's folder."""

import json
import os
from pathlib import Path
from typing import Any

from ..protocol import Backend

RECORD_NAME = "recroll.json"
RECORD_FORMAT = 3
_MAX_BYTES = 10_000_000


def read_record(folder: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Returns the folder's record, or None if it has none."""
    path = Path(folder) / RECORD_NAME
    if not os.path.isfile(path):
        return None
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_MAX_BYTES // 10**6} MB.")
    refusal = f"{path} is not a record of training"
    try:
        record = json.loads(path.read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{refusal}: it is not JSON ({error}).") from None
    if not (isinstance(record, dict) and isinstance(record.get("format"), int | float)):
        raise ValueError(f"{refusal}: it has no format number.")
    if record["format"] > RECORD_FORMAT:
        raise ValueError(
            f"{path} has format {record['format']}, and this backtrail reads up to "
            f"{RECORD_FORMAT}. Upgrade backtrail to use it."
        )
    for name, default in {"settings": None, "training": {}, "stages": {}, "functions": {}}.items():
        if not isinstance(record.get(name, default), dict):
            raise ValueError(f"{refusal}: {name} must be an object.")
    if not all(isinstance(parts, dict) for parts in record.get("functions", {}).values()):
        raise ValueError(f"{refusal}: functions must hold objects.")
    if not isinstance(record.get("step", 0), int):
        raise ValueError(f"{refusal}: step must be an integer.")
    for name in ("kept", "stopped"):
        if not isinstance(record.get(name), str | None):
            raise ValueError(f"{refusal}: {name} must be text.")
    if not all(isinstance(one, int | float | None) for one in record.get("stages", {}).values()):
        raise ValueError(f"{refusal}: stages must hold numbers.")
    return record


def trained_settings(backend: Backend) -> dict[str, Any]:
    """Returns the RecRoll settings that a backend's model was trained for, if it knows of any."""
    return getattr(backend, "_trained_settings", dict)()
