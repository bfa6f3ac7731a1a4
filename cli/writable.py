"""Checks a command's output paths before it starts, so that no work or input file is lost."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..experiments.store import RUN_FILES, run_files, run_folders
from ..llm_backends.common.training_record import RECORD_NAME
from .methods import parse_assignments, split_words

STANDARD_INPUT = Path("/dev/stdin")


def check_writable(*paths: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuses a path that cannot be written, or that `check_apart` refuses."""
    for path in _given(paths):
        if path.is_dir():
            raise ValueError(f"Cannot write to {path}: it is a folder.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write to {path}: there is no folder {path.parent}.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write to {path}: permission is denied.")
    check_apart(*paths, inputs=inputs)


def check_apart(*paths: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuses to overwrite a run's file, an input or another of `paths`, even through a link."""
    outputs, read = _given(paths), _given(inputs)
    for index, path in enumerate(outputs):
        names = (path, Path(os.path.realpath(path)))
        if any(name.match(RUN_FILES) or name.name == RECORD_NAME for name in names):
            raise ValueError(f"Cannot write to {path}: a run keeps its results under that name.")
        _check_unread(path, read)
        if any(_is_same_file(path, other) for other in outputs[:index]):
            raise ValueError(f"Cannot write to {path}: it is given for two outputs.")


def check_run_folder(folder: Path, *, inputs: Iterable[Path | None]) -> None:
    """Refuses a folder in which a run would write to one of its inputs."""
    read = _given(inputs)
    for path in run_files(folder.expanduser()):
        _check_unread(path, read)


def files_of_runs(folders: Sequence[Path]) -> Iterator[Path]:
    for folder in run_folders(*folders):
        yield from run_files(folder)


def selectors_in(methods: Iterable[str]) -> Iterator[Path]:
    """Finds the files that methods name, as in 'gcot selector=FILE'."""
    for method in methods:
        for word in split_words(method):
            if word.startswith("selector="):
                yield Path(str(parse_assignments([word], "selector")["selector"]))


def files_of_model(model: str | None) -> list[Path]:
    """Lists the files in a model's folder and in its base model's, except HTML pages."""
    folders = [Path(model).expanduser()] if model else []
    with suppress(LookupError, OSError, TypeError, ValueError):  # it is not an adapter
        adapter = json.loads((folders[0] / "adapter_config.json").read_bytes())
        folders.append(Path(adapter["base_model_name_or_path"]))
    files = (path for folder in folders if os.path.isdir(folder) for path in folder.glob("*"))
    return [path for path in files if path.suffix not in (".html", ".htm")]


def _given(paths: Iterable[Path | None]) -> list[Path]:
    return [Path(os.path.expanduser(path)) for path in paths if path]


def _check_unread(path: Path, inputs: Sequence[Path]) -> None:
    for one in inputs:
        if _is_same_file(path, one):
            raise ValueError(f"Cannot write to {path}: it is {one}, which this command reads.")


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) and one.is_file()  # a terminal or /dev/null loses nothing
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)
