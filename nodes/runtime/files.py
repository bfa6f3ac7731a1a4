"""Writes files so that a full disk or a kill leaves the earlier ones whole."""

import os
import shutil
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

DRAFT_SUFFIX = ".part"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Generator[Path]:
    """Yields where to write a draft, which takes the place of `path` once it is whole.

    Other files that are written in the draft's folder are moved too, and `path` is replaced last.
    """
    path = Path(path).expanduser()
    folder = Path(os.path.realpath(path)).parent
    with naming_the_file(path):
        can_be_replaced = path.is_file() and all(os.access(one, os.W_OK) for one in (path, folder))
        if path.exists() and not can_be_replaced:  # such as a pipe, or a file that is read-only
            yield path
            return
        with TemporaryDirectory(DRAFT_SUFFIX, ".", folder) as drafts:
            yield Path(drafts, path.name)
            written = sorted(Path(drafts).iterdir(), key=lambda draft: draft.name == path.name)
            for draft in written:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())  # some file systems report a full disk only now
            for draft in written:
                target = Path(os.path.realpath(path.with_name(draft.name)))
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)


@contextmanager
def naming_the_file(path: Path) -> Generator[None]:
    """Makes an `OSError` name `path`, where it would name a draft or no file at all."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
