import pytest
import torch
from hypothesis import settings
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.llm_backends import TransformersBackend
from support.models import SMOL, tiny_model, tiny_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def smol():
    """The real test model, as stock transformers objects."""
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="session")
def smol_backend():
    return TransformersBackend(SMOL, device="cpu", dtype="float32")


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
