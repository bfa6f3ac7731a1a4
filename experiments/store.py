"""Writes and reads a run's folder, which has one JSON Lines file for each shard.

Whenever a run starts or resumes, it appends a header, and then a row for each finished question.
"""

import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

from filelock import FileLock, Timeout

from ..graphs.outputs import up_to_date
from ..nodes.runtime.files import naming_the_file

RUN_FORMAT = 3
RUN_FILES = "run-*-of-*.jsonl"

Method = dict[str, Any]
"""The graph's name, its `family` in the registry, its model, settings and functions,
`sees_gold`, and `own_seeds`. A run without that last key gave all questions one seed. From format
3 on, the family is None for a rival, whose results may hold no more than an answer."""


class TaskHeader(TypedDict):
    name: str
    metric: str
    source: str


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


def read_folders(folders: Iterable[Path]) -> list[Section]:
    files = (path for folder in folders for path in run_files(folder))
    return [section for path in files for section in _read_sections(path)]


def run_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(RUN_FILES))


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
                    os.truncate(path, size)  # or the next line would join this half of one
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


def _read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(_whole_lines(path), start=1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            if "format" not in entry:
                _, header, rows = sections[-1]
                if entry["method"] not in header["methods"]:
                    raise KeyError(entry["method"])
                entry["result"] = entry["result"] and up_to_date(entry["result"])
                rows.append(_complete(entry, Row))
            elif entry["format"] <= RUN_FORMAT:
                sections.append(Section(path, _complete(entry, Header), []))
                if entry["format"] == 1:
                    _add_families(entry["methods"].values())
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"{path}, line {number}: it is damaged. Delete that line, and run again."
            ) from None
        if entry.get("format", 0) > RUN_FORMAT:
            raise ValueError(
                f"{path} has format {entry['format']}, and this backtrail reads up to "
                f"{RUN_FORMAT}. Upgrade backtrail to open it."
            )
    return sections


def _complete(entry: Any, kind: Any) -> Any:
    if missing := kind.__required_keys__ - set(entry):
        raise KeyError(missing)
    return entry


def _add_families(methods: Iterable[Method]) -> None:
    """Adds `family` to methods of format 1, and to any that they hold as `generate`."""
    for method in methods:
        method["family"] = "gcot" if "branching" in method["settings"] else "recroll"
        _add_families(inner for inner in method["functions"].values() if isinstance(inner, dict))
