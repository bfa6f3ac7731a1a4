import multiprocessing
import random
import sqlite3
import warnings
from contextlib import closing

import pytest

from backtrail.llm_backends import CachedBackend, Request
from backtrail.llm_backends.common import token_cache
from support.scripts import Recording

SCRIPT = {"": {"a": 0.6, "b": 0.3}}


def request(number):
    return Request([65 + number], max_new_tokens=40)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A closed cache that holds the first request."""
    monkeypatch.setattr(token_cache, "_PATIENCE_SECONDS", 0.05)
    list(CachedBackend(Recording(SCRIPT), tmp_path / "c").stream(request(0)))
    return tmp_path / "c"


def decoded_after_one_warning(path, cause):
    """Runs ten requests, and counts those that were not replayed."""
    backend = Recording(SCRIPT)
    with warnings.catch_warnings(record=True, action="always") as caught:
        cached = CachedBackend(backend, path)
        found = [list(cached.stream(request(number))) for number in range(10)]
    [warning] = caught
    assert cause in str(warning.message)
    assert found == [list(Recording(SCRIPT).stream(request(0)))] * 10
    return len(backend.requests)


def test_a_locked_cache_is_waited_for_once_and_still_replays(path, monkeypatch):
    waits, sleep = [], token_cache.time.sleep
    monkeypatch.setattr(token_cache.time, "sleep", lambda s: waits.append(s) or sleep(s))
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert decoded_after_one_warning(path, "locked") == 9
    assert 0 < sum(waits) < 0.1


@pytest.mark.parametrize(
    ("pragma", "cause"), [("max_page_count = 1", "full"), ("query_only = 1", "readonly")]
)
def test_a_cache_that_cannot_be_written_still_replays(path, monkeypatch, pragma, cause):
    def connect(*args, connect=sqlite3.connect, **options):
        file = connect(*args, **options)
        file.execute(f"PRAGMA {pragma}")
        return file

    monkeypatch.setattr(sqlite3, "connect", connect)
    assert decoded_after_one_warning(path, cause) == 9


@pytest.mark.parametrize("start", [0, 100, 4096])
def test_a_corrupt_cache(path, start):
    data = path.read_bytes()
    path.write_bytes(damaged := data[:start] + random.Random(0).randbytes(len(data) - start))
    assert decoded_after_one_warning(path, str(path)) == 10
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("step", ["{", "{}", "[]", '{"chosen": ["x", 1, 1]}'])
def test_a_corrupt_row(path, step):
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("UPDATE steps SET step = ?", [step])
    assert decoded_after_one_warning(path, str(path)) == 10


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine " * 100)
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("CREATE TABLE mine (x)")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name in ("notes", "db", "notes/c", "."):
        with pytest.raises(ValueError, match="cannot be used as a token cache"):
            CachedBackend(Recording(SCRIPT), tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_open_a_new_cache_at_once(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(4, timeout=20)

    def fill(number):
        for name in range(60):
            barrier.wait()
            list(CachedBackend(Recording(SCRIPT), tmp_path / str(name)).stream(request(number)))

    processes = [context.Process(target=fill, args=[number]) for number in range(4)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 4
    backend = Recording(SCRIPT)
    for name in range(60):
        list(CachedBackend(backend, tmp_path / str(name)).stream(request(name % 4)))
    assert backend.requests == []
