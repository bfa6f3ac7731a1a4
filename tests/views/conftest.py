import shutil

import pytest
from playwright.sync_api import sync_playwright


# By the module, since Playwright's event loop would be in the way of later tests.
@pytest.fixture(scope="module")
def browser(files):
    """Chromium, started after the module's own `files`, which may need an event loop."""
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        path = next(found, playwright.chromium.executable_path)
        if not shutil.which(path):
            pytest.skip("needs Chromium: run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)
