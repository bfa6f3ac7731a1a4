import json
import shutil
from contextlib import nullcontext

import huggingface_hub
import peft
import pytest
import transformers.utils.hub
from peft.helpers import rescale_adapter_scale

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.common.identity import former_default_advice, model_identity, same_model
from support import plain
from support.models import tiny_model, tiny_tokenizer
from support.scripts import thread


def identity(name, dtype="float32"):
    return model_identity(TransformersBackend(name, device="cpu", dtype=dtype))


def with_lora():
    return peft.get_peft_model(tiny_model(), peft.LoraConfig(init_lora_weights=False)).eval()


def assert_is(backend, model):
    plain.assert_greedy(list(backend.stream(Request([1, 2], max_new_tokens=3))), model, [1, 2], 3)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Makes a folder the latest commit of a repository, in an offline copy of a hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def publish(name, folder, digit):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(digit * 40)
        return shutil.copytree(folder, repository / "snapshots" / (digit * 40))

    return publish


def test_a_folder_is_known_by_its_weights_and_dtype_wherever_it_lies(tiny_folder, tmp_path):
    copy = shutil.copytree(tiny_folder, tmp_path / tiny_folder.name)
    assert identity(copy) == identity(tiny_folder) != identity(tiny_folder, "bfloat16")
    tiny_model(initializer_range=0.1).save_pretrained(copy)
    assert identity(copy) != identity(tiny_folder)


def test_a_hub_model_is_known_by_the_commit_that_it_loads(publish, tiny_folder, model):
    publish("us/tiny", tiny_folder, "1")
    backend = TransformersBackend("us/tiny", device="cpu")
    before = model_identity(backend)
    tiny_model(initializer_range=0.1).save_pretrained(publish("us/tiny", tiny_folder, "2"))
    assert not same_model(before, identity("us/tiny"))
    assert same_model("us/tiny float32", before)
    assert not same_model("us/tiny float16", before)
    assert not same_model("us/tiny", before)
    assert_is(backend, model)


def test_a_revision_is_loaded_and_a_missing_one_named(publish, tiny_folder, model):
    publish("us/tiny", tiny_folder, "1")
    first = identity("us/tiny")
    tiny_model(initializer_range=0.1).save_pretrained(publish("us/tiny", tiny_folder, "2"))
    backend = TransformersBackend("us/tiny", device="cpu", revision="1" * 40)
    assert model_identity(backend) == first
    assert_is(backend, model)
    with pytest.raises(ValueError, match="at revision 'v9'"):
        TransformersBackend("us/tiny", revision="v9").load_tokenizer()


def test_a_token_reaches_every_lookup_and_no_record(publish, tiny_folder, model, monkeypatch):
    publish("us/tiny", tiny_folder, "1")
    tokens, download = set(), transformers.utils.hub.hf_hub_download

    def noting(*args, token, **options):
        tokens.add(token)
        return download(*args, token=token, **options)

    monkeypatch.setattr(transformers.utils.hub, "hf_hub_download", noting)
    backend = TransformersBackend("us/tiny", device="cpu", token="hf_secret")
    assert_is(backend, model)
    assert tokens == {"hf_secret"}
    assert "hf_secret" not in model_identity(backend) + repr(backend)


def test_a_hub_adapter_is_also_known_by_its_base(publish, tiny_folder):
    publish("us/tiny", tiny_folder, "1")
    adapted = with_lora()
    adapted.peft_config["default"].base_model_name_or_path = "us/tiny"
    adapted.save_pretrained(publish("us/lora", tiny_folder, "3"), save_embedding_layers=False)
    assert_is(TransformersBackend("us/lora", device="cpu"), adapted)
    before = identity("us/lora")
    publish("us/tiny", tiny_folder, "2")
    assert not same_model(before, identity("us/lora"))


def test_a_folder_is_known_by_its_adapters_settings(tiny_folder, tmp_path):
    folder, adapted = shutil.copytree(tiny_folder, tmp_path / "model"), with_lora()
    adapted.save_pretrained(folder)
    assert_is(TransformersBackend(folder, device="cpu"), adapted)
    before, file = identity(folder), folder / "adapter_config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "lora_alpha": 99}))
    assert not same_model(before, identity(folder))


def test_a_borrowed_model_is_known_by_how_its_adapters_are_set():
    model = with_lora()
    model.add_adapter("other", peft.LoraConfig(init_lora_weights=False))

    def borrow(setting=None):
        with setting or nullcontext():
            backend = TransformersBackend.from_model(model, tiny_tokenizer())
            assert_is(backend, model)
            return backend, model_identity(backend)

    found = [borrow(), borrow(model.disable_adapter()), borrow(rescale_adapter_scale(model, 0.5))]
    assert borrow()[1] == found[0][1]
    model.set_adapter("other")
    found.append(borrow())
    assert [model_identity(backend) for backend, _ in found] == [name for _, name in found]
    model.merge_adapter()
    names = [*(name for _, name in found), borrow()[1]]
    assert sum(same_model(one, other) for one in names for other in names) == len(names)


def test_a_thread_of_the_former_default_model_says_which_to_name(create, smol_backend, saver):
    """All sizes of SmolLM2 share a tokenizer."""
    create(smol_backend, checkpointer=saver).invoke(
        {"question": "Who?"}, thread(), interrupt_after=["prepare"]
    )
    with pytest.raises(ValueError, match="--model HuggingFaceTB/SmolLM2-360M-Instruct"):
        create(checkpointer=saver).invoke(None, thread())


def test_only_the_former_default_model_gets_that_advice():
    assert former_default_advice("HuggingFaceTB/SmolLM2-360M-Instruct int8 @[revision a10c]")
    assert not former_default_advice("HuggingFaceTB/SmolLM2-135M-Instruct float32")
