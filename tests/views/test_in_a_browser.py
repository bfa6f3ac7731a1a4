import re

import pytest

from support.pictures import KINDS, MARKUP, hostile_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each as it is saved, and as a notebook gets it, with no security policy to lean on."""
    folder = tmp_path_factory.mktemp("pages")
    for kind in KINDS:
        page = hostile_page(kind)
        page.save(folder / f"{kind}-saved.html")
        (folder / f"{kind}-inline.html").write_text(page._repr_html_(), encoding="utf-8-sig")
    return folder


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("form", "scheme"), [("saved", "light"), ("inline", "dark")])
def test_a_page_runs_nothing_fetches_nothing_and_fits_a_phone(files, browser, kind, form, scheme):
    page = browser.new_page(color_scheme=scheme, viewport={"width": 400, "height": 800})
    url, requests = (files / f"{kind}-{form}.html").as_uri(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    assert MARKUP in page.inner_text("body")
    assert (page.evaluate("window.x"), page.locator("script, img").count()) == (None, 0)
    assert requests == [url]
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    def brightness(name):
        colour = page.locator(".backtrail").evaluate(f"node => getComputedStyle(node).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    lead = brightness("backgroundColor") - brightness("color")
    assert lead > 180 if scheme == "light" else lead < -180
