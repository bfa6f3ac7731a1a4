import pytest

from support import toy


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return toy.write_model(tmp_path_factory.mktemp("toy"))
