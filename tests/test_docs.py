"""The manual and the examples stay true."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from backtrail import llm_backends
from support.scripts import Recording, says
from support.selecting import SCRIPT, selector
from support.tools import GRANITE, granite

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def load(path):
    return runpy.run_path(str(ROOT / path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [path for path in PAGES if "```python" in PAGES[path]], ids=lambda path: path.name
)
def test_the_code_blocks_run_on_the_small_model(page, smol_backend, monkeypatch):
    def small(name=None, **options):
        return granite() if name == GRANITE else smol_backend

    monkeypatch.setattr(llm_backends, "TransformersBackend", small)
    names = {}
    blocks = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    assert blocks
    for block in blocks:
        exec(block, names)


def test_the_generated_parts_are_current():
    for path, text in load("docs/generate.py")["pages"]().items():
        assert PAGES[path] == text, "run `make docs`"


def test_studios_config_is_current():
    [(path, text)] = load("docs/generate.py")["studio_config"]().items()
    assert path.read_text() == text, "run `make docs`"


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([\w-]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), page
            if anchor:
                headings = re.findall(r"^#+ ([^?\n]*)", target.read_text(), re.MULTILINE)
                names = [h.lower().replace(" ", "-").replace("'", "") for h in headings]
                assert anchor in names, page


@pytest.mark.parametrize(("precision", "answers"), [(0.7, ["3", "asked"]), (0.99, ["asked"] * 2)])
def test_the_escalating_agent(precision, answers):
    build = load("examples/escalate.py")["build"]
    agent = build(Recording(SCRIPT), selector(), lambda question: "asked", precision)
    assert [agent.invoke({"question": q})["answer"] for q in ("lime?", "fig?")] == answers


def test_the_escalating_agent_hands_over_what_its_selector_cannot_judge():
    build = load("examples/escalate.py")["build"]
    agent = build(Recording(SCRIPT), selector(), lambda question: "asked")
    state = agent.invoke({"question": "Write a poem about a lime."})
    assert (state["result"]["probability"], state["answer"]) == (None, "asked")


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("a, b, c", (1, "Right.")),
        ("a, c, b", (0.25, "c comes too early.")),
        ("a, a, b", (0.25, "a is not left to place.")),
        ("a, b", (0.5, "c is missing.")),
    ],
)
def test_the_demos_checker(answer, verdict):
    attempt = SimpleNamespace(question="Sort: c, a, b", answer=answer)
    assert load("examples/sort_with_checker.py")["check"](attempt) == verdict


def test_a_person_reviewing_rollbacks(monkeypatch):
    replies = iter(["9", "1", "Two is wrong.", "", ""])
    monkeypatch.setattr("builtins.input", lambda prompt: next(replies))
    backend = Recording(says("A:", "One. ", "Two."))
    first, second = load("examples/review_rollbacks.py")["review"](backend, "Count.")["rounds"]
    assert (first["rollback_to"], first["summary"]) == (1, "Two is wrong.")
    assert second["kept_text"].startswith("One. Notes from my last attempt: Two is wrong.")
