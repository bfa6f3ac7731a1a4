"""Every file that is saved over another."""

import errno
import gzip
import io
import os

import pytest

from backtrail.experiments import evaluate
from backtrail.experiments.store import appending
from backtrail.graphs import create_baseline
from backtrail.llm_backends import ScriptedBackend
from backtrail.views import show
from support.disk import full_disk
from support.quiz import QUIZ, SCRIPT
from support.selecting import selector


@pytest.fixture(scope="module")
def results():
    return evaluate(create_baseline(ScriptedBackend(SCRIPT), "greedy"), QUIZ, progress=False)


@pytest.fixture(params=["selector", "page", "csv"])
def save(request, results):
    if request.param == "csv":
        return results.to_csv
    return (selector() if request.param == "selector" else show(results)).save


def test_a_full_disk_is_named_and_leaves_the_earlier_file(save, tmp_path):
    (path := tmp_path / "kept").write_text("earlier")
    with full_disk(50), pytest.raises(OSError, match=f"File too large: '{path}'"):
        save(path)
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("earlier", [path])


def test_a_file_that_cannot_be_renamed_over_is_named_and_kept(save, tmp_path, monkeypatch):
    def busy(draft, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (path := tmp_path / "mounted").write_text("earlier")
    monkeypatch.setattr(os, "replace", busy)
    with pytest.raises(OSError, match=f"busy: '{path}'"):
        save(path)
    assert (path.read_text(), [*tmp_path.iterdir()]) == ("earlier", [path])


def test_a_link_and_the_permissions_stay(save, tmp_path):
    (path := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert path.stat().st_size > 50


def test_a_table_can_be_compressed_piped_or_kept_in_memory(results, tmp_path):
    results.to_csv(tmp_path / "rows.csv.gz")
    expected = gzip.decompress((tmp_path / "rows.csv.gz").read_bytes())
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        results.to_csv(tmp_path / "pipe")
        results.to_csv(memory := io.BytesIO())
        assert pipe.read() == memory.getvalue() == expected


def test_a_full_disk_leaves_no_half_line_in_a_run(tmp_path):
    with appending(tmp_path, (1, 1)) as write:
        write({"id": 1})
        with full_disk(15), pytest.raises(OSError, match="run-1-of-1"):
            write({"id": 2})
        write({"id": 3})
    assert (tmp_path / "run-1-of-1.jsonl").read_text() == '{"id": 1}\n{"id": 3}\n'
