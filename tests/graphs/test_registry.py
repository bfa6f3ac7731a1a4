"""One entry in the registry is all that a method needs."""

import json
import runpy

import pytest
from typer.testing import CliRunner

from backtrail.cli.main import app
from backtrail.experiments import load_results
from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.graphs.methods import METHODS, Method
from backtrail.llm_backends.common import factory as choice
from backtrail.views import show
from support.quiz import QUIZ, SCRIPT
from support.scripts import Recording


def create_runner_up(backend, settings):
    return create_gcot(backend, settings, branching=lambda k: [2])


@pytest.fixture
def command(monkeypatch, tmp_path):
    monkeypatch.setitem(
        METHODS, "runner_up", Method(create_runner_up, GCoTSettings, "paths", in_studio=True)
    )
    monkeypatch.setattr(choice, "TransformersBackend", lambda *_, **__: Recording(SCRIPT))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "quiz.json").write_text(json.dumps(QUIZ))
    return lambda line: CliRunner().invoke(app, line.split()).stdout


def test_a_new_entry_reaches_the_command_studio_and_the_reports(command):
    assert "runner_up" in command("ask --help")
    assert "Answer: 2" in command("ask b --method runner_up")
    command("eval quiz.json --method runner_up --out run")
    assert "runner_up" in command("report run")
    assert "path 0" in show(load_results("run").result("runner_up", 0))._repr_html_()
    studio = runpy.run_module("backtrail.graphs.studio")
    assert studio["runner_up"].invoke({"question": "b"})["answer"] == "2"


@pytest.mark.parametrize("name", METHODS)
def test_every_method_keeps_the_contract(name):
    method = METHODS[name]
    options = {"verifier": lambda attempt: 1} if method.needs_gold else {}
    graph = method.create(Recording(SCRIPT), method.make_settings(), **options)
    result = graph.invoke({"question": "a"})
    assert (result["answer"], 0 <= result["confidence"] <= 1) == ("1", True)
    assert METHODS[result["decoded_by"]].picture == method.picture
    assert repr(show(result)).startswith(f"<Page {method.picture.title()!r}")
