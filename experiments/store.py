"""Writes and reads a run's folder, which has one JSON Lines file for each shard.

Whenever a run starts or resumes, it appends a header, and then a row for each finished question.
"""

import json
import os
import platform
from collections.abc import Callable, Generator, Iterator, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from filelock import FileLock, Timeout

from ..nodes.runtime.files import naming_the_file

RUN_FORMAT = 4
RUN_FILES = "run-*-of-*.jsonl"
_LIBRARIES = "backtrail langgraph torch transformers sentence-transformers datasets reasoning-gym"

Method = dict[str, Any]
"""The graph's name, its `family` in the registry (None for a rival), its model, settings and
functions, `sees_gold`, and `own_seeds`: whether each question has a seed of its own."""


class TaskHeader(TypedDict):
    name: str
    metric: str
    source: str
    scorer: NotRequired[str]
    """With a metric of the user's own, the fingerprints of the questions and of that function."""


class Header(TypedDict):
    format: int
    task: TaskHeader
    methods: dict[str, Method]
    planned: list[int]
    """The ids of the questions, over all shards."""
    versions: dict[str, str]


class Row(TypedDict):
    method: str
    id: int
    row_id: NotRequired[str | int]
    """The source's own id of the question, if it has one. Formats before 4 lack it."""
    question: str
    answers: list[str]
    result: dict[str, Any] | None
    error: str | None
    seconds: float | None
    scores: NotRequired[dict[str, float]]
    """The score of each candidate answer, if the task has its own scorer."""


class Section(NamedTuple):
    """The header and the rows that one start of one shard wrote."""

    path: Path
    header: Header
    rows: list[Row]

    def answered(self) -> set[str]:
        """Names the methods that got at least one answer."""
        return {row["method"] for row in self.rows if row["error"] is None}


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(RUN_FILES))


def run_folders(*folders: str | os.PathLike[str]) -> list[Path]:
    """Lists the folders that hold runs: each one given, or else those inside it."""
    runs: list[Path] = []
    for path in (Path(folder).expanduser() for folder in folders):
        inside = [path] if run_files(path) else [*filter(run_files, sorted(path.glob("*/**/")))]
        if not inside:
            raise ValueError(f"{path} {'holds no run' if path.is_dir() else 'is not a folder'}.")
        runs += inside
    return runs


@contextmanager
def appending(folder: Path, shard: tuple[int, int]) -> Generator[Callable[[Header | Row], None]]:
    """Locks a shard's file, and yields a function that appends one line to it."""
    path = folder / f"run-{shard[0]}-of-{shard[1]}.jsonl"
    with locked(path.with_name(f".{path.stem}.lock"), f"Another run is writing to {path}."):
        if path.exists():
            os.truncate(path, sum(map(len, _whole_lines(path))))

        def write(line: Header | Row) -> None:
            size = path.stat().st_size if path.exists() else 0
            try:
                with naming_the_file(path), path.open("ab") as file:
                    file.write(json.dumps(line, default=str).encode() + b"\n")
            except OSError:
                with suppress(OSError):
                    os.truncate(path, size)  # so that the next line does not follow half a line
                raise

        yield write


def locked(lock: Path, refusal: str) -> AbstractContextManager[object]:
    """Takes a lock file, making its folder. Raises `refusal` if another process holds it."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise ValueError(refusal) from None
    except OSError as error:
        raise ValueError(f"Cannot write to the folder {lock.parent}: {error.strerror}.") from error


def _whole_lines(path: Path) -> Iterator[bytes]:
    """Yields a file's lines, less an unfinished last one that a killed run was writing."""
    with path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def read_sections(path: Path) -> list[Section]:
    """Reads a shard's file as it was stored. `upgrade.load_sections` brings it up to date."""
    sections: list[Section] = []
    for number, line in enumerate(_whole_lines(path), start=1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            if "format" not in entry:
                _, header, rows = sections[-1]
                _check_keys(header["methods"], {entry["method"]})
                _check_keys(entry, Row.__required_keys__)
                rows.append(entry)
            elif entry["format"] <= RUN_FORMAT:
                _check_keys(entry, Header.__required_keys__)
                for method in entry["methods"].values():
                    _check_keys(method, {"model", "settings", "functions"})
                sections.append(Section(path, entry, []))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ValueError(
                f"{path}, line {number}: it is damaged. Delete that line, and run again."
            ) from None
        if entry.get("format", 0) > RUN_FORMAT:
            raise ValueError(
                f"{path} has format {entry['format']}, and this backtrail reads up to "
                f"{RUN_FORMAT}. Upgrade backtrail to open it."
            )
    return sections


def _check_keys(entry: dict[str, Any], keys: Set[str]) -> None:
    if missing := keys - entry.keys():
        raise KeyError(missing)
