import gc

import pytest

from support import toy


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return toy.write_model(tmp_path_factory.mktemp("toy"))


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """The trainer collects garbage as it starts, which would walk all that is imported."""
    gc.freeze()
    yield
    gc.unfreeze()
