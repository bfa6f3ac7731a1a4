import json

import pytest
from rich.console import Console
from transformers import T5Config
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.graphs.baselines import BASELINES
from backtrail.llm_backends.common import factory as choice
from backtrail.views.terminal import Progress
from support.scripts import ASKED, RETRY, SUM_UP, VALLEY, Recording


def ask(*args, **options):
    return CliRunner().invoke(app, ["ask", *map(str, args)], **options)


@pytest.fixture
def use_script(monkeypatch):
    def use(script):
        backend = Recording(script)
        monkeypatch.setattr(choice, "TransformersBackend", lambda *_, **__: backend)
        return backend

    return use


def test_the_answer_and_the_table_of_paths(use_script):
    use_script(VALLEY)
    result = ask("Who?", "--set", "k=1", "--set", "prior=none", "--set", "backtracking=valley")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[0] == ["Answer:", "yes"]
    assert ["1.1*", "0.500", "0", "yes", "Von", "Miller", "plays", "hockey"] in rows
    assert "Decoding path 1.2" in result.stderr


def test_the_table_of_rounds(use_script):
    use_script(RETRY)
    settings = ["--set", f"summary_prompt={SUM_UP}", "--set", "summary_template=[{summary}]"]
    result = ask("Sum?", "--method", "recroll", "--set", "traceback=start", *settings)
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[0] == ["Answer:", "5"]
    assert ["1", "0", "4", "a", "b", "c", "tried", "abc"] in rows


@pytest.mark.parametrize(
    ("method", "record"),
    [
        ("gcot", "paths"),
        ("recroll", "rounds"),
        ("recroll_gcot", "rounds"),
        *((name, "paths") for name in BASELINES),
    ],
)
def test_json_is_all_of_standard_output(tiny_folder, method, record):
    limits = ["--set", "max_new_tokens=5", "--set", "max_answer_tokens=2"]
    if method.startswith(("recroll", "native")):
        limits += ["--set", "max_rounds=2", "--set", "max_summary_tokens=4"]
    result = ask("--method", method, "--model", tiny_folder, "--json", *limits, input="Why?")
    printed = json.loads(result.stdout)
    assert {"answer", "confidence", "reasoning", "usage", record} <= set(printed)
    assert not {"task", "messages", "trace"} & set(printed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_standard_input_as_people_save_it(use_script, encoding):
    backend = use_script({})
    ask("-", input="Café\r\nfor 5 €?\r\n".encode(encoding))
    assert backend.contexts[0] == "Q: Café\nfor 5 €?\nA:"


def test_standard_input_in_a_named_encoding(use_script):
    backend = use_script({})
    ask("--encoding", "cp1251", input="Почему?".encode("cp1251"))
    assert backend.contexts[0] == "Q: Почему?\nA:"


def test_what_editors_add_unseen(use_script):
    backend = use_script(RETRY)
    ask("--method", "recroll", input="Cafe\u0301 \r  for\xa05?\t\n".encode())
    assert backend.contexts[0] == "Q: Café\n  for 5?\nA:"


def test_values_may_be_json(use_script):
    backend = use_script({"A:": "a", "a": "b"})
    ask("Why?", "--set", 'answer_template="\\nSo:"', "--set", 'stop=["b"]', "--set", "k=1")
    assert "Q: Why?\nA:a\nSo:" in backend.contexts


@pytest.mark.parametrize("method", ["gcot", "recroll"])
def test_a_models_text_stays_text(use_script, method):
    hostile = "[/red]:cat:\x1b[2J"
    use_script({"A:": hostile, ASKED: hostile})
    printed = ask("Why?", "--method", method).stdout
    assert "Answer: [/red]:cat:\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_live_progress_shows_the_end_of_each_path():
    progress, console = Progress("[model]"), Console(width=30, record=True)
    for path, text in [([1], "gone"), ([1, 2], "a long\nstart, "), ([1, 2], "[b]\x1b")]:
        progress.add({"type": "token", "path": path, "part": "reasoning", "text": text})
    console.print(progress)
    header, row = console.export_text().splitlines()
    assert "[model]" in header
    assert row.startswith("path 1.2")
    assert row.endswith("[b]\\x1b")


@pytest.mark.parametrize(
    ("args", "given", "cause"),
    [
        ([" "], None, "The question is empty."),
        ([], b"", "The question is empty."),
        ([], b"\x89PNG\0\0", "not text"),
        ([], b"a" * 9_000_000, "too long"),
        (["a" * 3000], None, "3019 tokens, and the model's context window holds 2048"),
        (["Why?", "--set", "taus=1"], None, "Unknown setting 'taus'. Did you mean tau?"),
        (["Why?", "--set", "k=0"], None, "k='0': input should be greater than or equal to 1"),
        (["Why?", "--set", "k"], None, "NAME=VALUE"),
        (["Why?", "--method", "magic"], None, "Unknown method 'magic'"),
        (["Why?", "--model", "./no/such/model"], None, "Cannot find the model './no/such/model'"),
        (["Why?", "--model", "t5"], None, "encoder-decoder"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_one_line(tiny_folder, tmp_path, monkeypatch, args, given, cause):
    T5Config().save_pretrained(tmp_path / "t5")
    monkeypatch.chdir(tmp_path)
    result = ask("--model", tiny_folder, *args, input=given)
    [line] = result.stderr.splitlines()
    assert cause in line
    assert (result.exit_code, result.stdout) == (2, "")
