"""The explorer, in a real JupyterLab with a scripted model."""

import pytest
from playwright.sync_api import expect

from support.lab import command, jupyter_lab, run_all
from support.scripts import ASKED, RETRY, RETRY_SETTINGS, VALLEY

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=x=1>"
SCRIPT = {
    **VALLEY,
    " Maybe": MARKUP,
    " plays": {" hockey": 0.7, " ball": 0.2, MARKUP: 0.1},
    **{ending + ASKED: " no" for ending in (" ball", " not", MARKUP)},
}
CELLS = [
    f"""
from backtrail.graphs import RecRollSettings, create_baseline, create_recroll
from backtrail.llm_backends import ScriptedBackend
from backtrail.views import explore

graph = create_baseline(ScriptedBackend({SCRIPT!r}), "greedy")
explore(graph, graph.invoke({{"question": "Who?"}}))""",
    f"""
backend = ScriptedBackend({ {**RETRY, "better]": "f", "f" + ASKED: " 6"}!r})
graph = create_recroll(backend, RecRollSettings.paper(max_rounds=1, **{RETRY_SETTINGS!r}))
explore(graph, graph.invoke({{"question": "Who?"}}))""",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


def test_forking_in_jupyter_lab(files, browser):
    expect.set_options(timeout=120_000)
    page, requests, errors = browser.new_page(viewport={"width": 1000, "height": 2000}), [], []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.stack))
    with jupyter_lab(files, CELLS) as url:
        run_all(page, url)
        expect(page.locator(".live")).to_have_count(2)
        expect(page.locator(".decoding:visible")).to_have_count(2)
        paths, rounds = page.locator(".live").all()
        answer, votes = paths.locator(".verdict > b"), paths.locator(".cluster .share")
        expect(answer).to_have_text("yes")

        # By the mouse
        paths.locator(".tokens").get_by_text("hockey").hover()
        choices = paths.locator(".card button")
        expect(choices).to_have_text(
            ["·hockeypath 070.0%", "·ball20.0%", MARKUP.replace(" ", "·") + "10.0%"]
        )
        choices.nth(2).click()
        expect(votes).to_have_text(["50% was 100%", "50% was 0%"])

        # By the keyboard, with typed text
        paths.locator(".tokens").get_by_text("Von").click()
        page.keyboard.press("Shift+ArrowRight")
        expect(paths.locator(".cursor")).to_have_text(" Miller")
        page.keyboard.type("not\n")
        expect(answer).to_have_text("no")
        expect(votes).to_have_text(["67% was 50%", "33% was 50%"])
        expect(paths.locator(".tokens .yours")).to_have_text([MARKUP, " no", "t"])
        paths.get_by_role("button", name="Undo").click()
        expect(answer).to_have_text("yes")

        rounds.get_by_role("button", name="Edit the summary").click()
        rounds.get_by_label("Summary").fill("better")
        rounds.get_by_role("button", name="Rerun").click()
        expect(rounds.locator(".verdict > b")).to_have_text("6")

        # Without its kernel, the notebook shows the last pictures.
        page.evaluate("jupyterapp.shell.currentWidget.context.save()")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        page.reload()
        expect(page.locator(".decoding:not(.live) .verdict > b:visible")).to_have_text(["yes", "6"])
        command(page, "apputils:change-theme", theme="JupyterLab Dark")
        expect(page.locator(".backtrail").first).to_have_css("background-color", "rgb(22, 24, 29)")

    assert (page.evaluate("window.x"), page.locator(".backtrail img").count()) == (None, 0)
    assert all(url.partition("/doc/")[0] in request for request in requests)
    assert not [error for error in errors if "blob:" in error]  # the widget's own code
