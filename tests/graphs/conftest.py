import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from support.scripts import RETRY, RETRY_SETTINGS, VALLEY, Recording, Vectors


@pytest.fixture
def gcot():
    def create(backend=None, **options):
        settings = GCoTSettings.paper(k=2)
        return create_gcot(backend or Recording(VALLEY), settings, embeddings=Vectors(), **options)

    return create


@pytest.fixture
def recroll():
    def create(backend=None, **options):
        settings = RecRollSettings.paper(**RETRY_SETTINGS)
        return create_recroll(backend or Recording(RETRY), settings, **options)

    return create


@pytest.fixture(params=["gcot", "recroll"])
def create(request):
    """Builds each method in turn, on its own script unless given a backend."""
    return request.getfixturevalue(request.param)
