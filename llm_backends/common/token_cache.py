"""Stores decoded tokens in a SQLite file."""

import json
import os
import re
import sqlite3
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ..protocol import Token
from .fork_safety import ForkLock

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"bktc")
_PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.005
_NEVER_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\xff]")
# The last three are what a damaged row raises.
_FAULTS = (OSError, sqlite3.Error, ValueError, LookupError, TypeError)


class _WrongFile(ValueError):
    """The path names something other than a token cache, damaged or not."""


class TokenCache(ForkLock):
    """Maps a hash of a text, and how it was decoded, to a token. Processes may share the file.

    A file that fails causes one warning. After that, its errors are ignored and nothing waits.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        self._file: sqlite3.Connection | None = None
        self._has_failed = False
        super().__init__()
        try:
            with self:
                self._retrying(lambda _: None)
        except _WrongFile as error:
            raise ValueError(f"{path} cannot be used as a token cache: {error}.") from None
        except _FAULTS as error:
            self._warn_once(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenCache, (self._path,)

    def before_fork(self) -> None:
        super().before_fork()
        if self._file:  # SQLite's locks go wrong in a child that inherits a connection
            self._close()
            self._file = None

    def get(self, key: bytes, ranks: Sequence[int]) -> Token | None:
        def read(file: sqlite3.Connection) -> Token | None:
            row = file.execute("SELECT step FROM steps WHERE key = ?", [key]).fetchone()
            if row is None:
                return None
            step = json.loads(row[0])
            if any(str(rank) not in step for rank in ranks):
                return None
            others = tuple(_token(*step[str(rank)]) for rank in ranks)
            return replace(_token(*step["chosen"]), alternatives=others)

        return self._try(read)

    def put(self, steps: Sequence[tuple[bytes, Token]], ranks: Sequence[int]) -> None:
        """Stores tokens with their alternatives at `ranks`. Ranks that are already there stay."""

        def as_json(token: Token) -> str:
            named = zip(["chosen", *ranks], [token, *token.alternatives], strict=True)
            return json.dumps({name: _fields(t) for name, t in named})

        def write(file: sqlite3.Connection) -> None:
            with file:
                file.executemany(
                    "INSERT INTO steps VALUES (?, ?) "
                    "ON CONFLICT DO UPDATE SET step = json_patch(excluded.step, step)",
                    rows,
                )

        rows = [(key, as_json(token)) for key, token in steps]
        self._try(write)

    def _try(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        with self:
            try:
                return self._retrying(work)
            except _FAULTS as error:
                self._warn_once(error)
                return None

    def _retrying(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Retries while the file is locked. SQLite's own timeout does not cover creating it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                if not self._file:
                    self._file = _connect(self._path)
                    self._close = weakref.finalize(self, self._file.close)
                return work(self._file)
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or self._has_failed or time.monotonic() > deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def _warn_once(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            message = f"The token cache {self._path} has failed ({error}). Going on without it."
            warnings.warn(message, stacklevel=2)


def _connect(path: Path) -> sqlite3.Connection:
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise _WrongFile("it is a folder, or lies under a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    file = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        _set_up(file)
    except (sqlite3.Error, _WrongFile) as error:
        file.close()
        if "not a database" in str(error) and _is_text(path):
            raise _WrongFile("it is a text file") from None
        raise
    return file


def _set_up(file: sqlite3.Connection) -> None:
    query = "SELECT application_id, (SELECT count(*) FROM sqlite_master)"
    owner, tables = file.execute(f"{query} FROM pragma_application_id").fetchone()
    if (tables or owner) and owner != _APPLICATION_ID:
        raise _WrongFile("it is another program's database")
    file.execute("PRAGMA synchronous = NORMAL")
    if not tables:  # a file that cannot be written can still be replayed
        file.executescript(
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA journal_mode = WAL;"
            "CREATE TABLE IF NOT EXISTS steps (key BLOB PRIMARY KEY, step TEXT) WITHOUT ROWID;"
        )


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return not _NEVER_IN_TEXT.search(file.read(1024))


def _fields(token: Token) -> list[float]:
    return [token.id, token.prob, token.gap, *([token.allowed] if token.allowed != 1 else [])]


def _token(token_id: int, prob: float, gap: float, allowed: float = 1.0) -> Token:
    return Token(int(token_id), float(prob), float(gap), (), float(allowed))
