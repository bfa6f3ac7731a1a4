"""The manual and the examples stay true."""

import re
import runpy
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from backtrail import llm_backends
from backtrail.llm_backends.transformers_backend import DEFAULT_MODEL, TransformersBackend
from support.scripts import Recording, says
from support.tools import GRANITE, granite

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def load(path):
    return runpy.run_path(str(ROOT / path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [path for path in PAGES if "```python" in PAGES[path]], ids=lambda path: path.name
)
def test_the_code_blocks_run_and_print_what_is_shown(page, smol_backend, monkeypatch, capsys):
    """A `text` block right after the code is its output, on the model that the code names."""
    blocks = re.findall(
        r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGES[page], re.S | re.M
    )

    def model(name=DEFAULT_MODEL, **options):
        if name == GRANITE:
            return granite()
        return (
            TransformersBackend(name, **options)
            if any(shown for _, shown in blocks)
            else smol_backend
        )

    import_module("backtrail.training.policy")  # or it would import the stand-in, and keep it
    monkeypatch.setattr(llm_backends, "TransformersBackend", model)
    names = {}
    for code, shown in blocks:
        exec(code, names)
        printed = capsys.readouterr().out
        if shown:
            assert [line.rstrip() for line in printed.splitlines()] == shown.splitlines()
    assert len(blocks) == PAGES[page].count("```python")


@pytest.mark.slow
def test_the_demo_prints_what_the_readme_shows(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["demo"])
    runpy.run_path(str(ROOT / "examples/ask_database.py"), run_name="__main__")
    assert f"```text\n{capsys.readouterr().out}```" in PAGES[ROOT / "README.md"]


def test_the_generated_parts_are_current():
    for path, text in load("docs/generate.py")["pages"]().items():
        assert PAGES[path] == text, "run `make docs`"


def test_studios_config_is_current():
    [(path, text)] = load("docs/generate.py")["studio_config"]().items()
    assert path.read_text() == text, "run `make docs`"


def test_the_manual_stays_short():
    assert sum(len(text.split()) for text in PAGES.values()) <= 26_300


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([\w-]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), page
            if anchor:
                headings = re.findall(r"^#+ ([^?\n]*)", target.read_text(), re.MULTILINE)
                names = [re.sub(r"['.]", "", h.lower().replace(" ", "-")) for h in headings]
                assert anchor in names, page


@pytest.mark.parametrize(("typed", "reply"), [("Rome", "Rome"), ("", "Oslo")])
def test_the_escalating_example_asks_a_person(typed, reply, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: typed)
    small = Recording({"A:": {" Oslo": 0.5, " Rome": 0.4}})
    assert load("examples/escalate.py")["ask"](small, "Where?", None, 0.9).text == reply


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("a, b, c", (1, "Right.")),
        ("a, c, b", (0.25, "c comes too early.")),
        ("a, a, b", (0.25, "a is not left to place.")),
        ("a, b", (0.5, "c is missing.")),
    ],
)
def test_the_sorting_examples_checker(answer, verdict):
    attempt = SimpleNamespace(question="Sort: c, a, b", answer=answer)
    assert load("examples/sort_with_checker.py")["check"](attempt) == verdict


def test_a_person_reviewing_rollbacks(monkeypatch):
    replies = iter(["9", "1", "Two is wrong.", "", ""])
    monkeypatch.setattr("builtins.input", lambda prompt: next(replies))
    backend = Recording(says("A:", "One. ", "Two."))
    first, second = load("examples/review_rollbacks.py")["review"](backend, "Count.")["rounds"]
    assert (first["rollback_to"], first["summary"]) == (1, "Two is wrong.")
    assert second["kept_text"].startswith("One. Notes from my last attempt: Two is wrong.")
