import signal
import sqlite3
from contextlib import closing

import pytest
import torch
from hypothesis import settings
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.local.native.choice import kernels
from backtrail.nodes.shared import auto_format as kind
from support.data_sets import write_repositories
from support.models import SMOL, tiny_model, tiny_tokenizer
from support.scripts import RETRY, RETRY_SETTINGS, VALLEY, Recording, Vectors

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_format_prior_on_record(monkeypatch):
    """A script has no format prior, and the requests that find this out would bury a test's own."""
    measure = kind.format_prior

    async def format_prior(run):
        return None if isinstance(run.backend, Recording) else await measure(run)

    monkeypatch.setattr(kind, "format_prior", format_prior)


@pytest.fixture(scope="session")
def smol():
    """The real test model, as stock transformers objects."""
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="session")
def smol_backend():
    return TransformersBackend(SMOL, device="cpu", dtype="float32")


@pytest.fixture
def use_kernels(monkeypatch):
    """Gives a function that makes the engine use one build of its kernels, or "torch"."""

    def use(name):
        monkeypatch.setenv("BACKTRAIL_KERNELS", name)
        kernels.cache_clear()

    yield use
    kernels.cache_clear()


@pytest.fixture
def model():
    return tiny_model()


@pytest.fixture
def backend(model):
    return TransformersBackend.from_model(model, tiny_tokenizer())


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny_model().save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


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


@pytest.fixture
def saver():
    """SQLite, refusing to read back any class but LangChain's own."""
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield SqliteSaver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=None))


@pytest.fixture
def data_sets(tmp_path, monkeypatch):
    import datasets

    write_repositories(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
