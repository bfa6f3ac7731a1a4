import json
import shutil
import subprocess
import sys

import peft
import pytest
import torch
from langchain_huggingface import ChatHuggingFace, HuggingFaceEndpoint, HuggingFacePipeline
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BertConfig, T5Config, T5ForConditionalGeneration

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local import hardware
from backtrail.llm_backends.local.runners.tree import TreeRunner
from support import plain
from support.models import count_passes, tiny_model, tiny_tokenizer


def run(backend):
    return list(backend.stream(Request([1, 2], max_new_tokens=5)))


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def test_building_a_graph_loads_no_torch():
    code = (
        "import sys, backtrail.graphs as g, backtrail.llm_backends as b, backtrail.nodes;"
        "g.create_gcot(b.TransformersBackend()).get_graph();"
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_borrowed_model_is_left_as_it_was():
    model, tokenizer = tiny_model(attention_dropout=0.5).train(), tiny_tokenizer()

    def snapshot():
        modules = [(type(module), module.training) for module in model.modules()]
        return modules, model.config._attn_implementation, tokenizer.backend_tokenizer.to_str()

    before = snapshot()
    backend = TransformersBackend.from_model(model, tokenizer)
    tokens = run(backend)
    assert snapshot() == before
    assert backend._engine._runner._batched.model.lm_head.weight is model.lm_head.weight
    plain.assert_greedy(tokens, model.eval(), [1, 2], 5)


@pytest.mark.parametrize("name", ["./no/such/folder", "not a name", ""])
def test_a_model_that_cannot_be_found(name):
    with pytest.raises(ValueError, match=f"Cannot find the model '{name}'"):
        run(TransformersBackend(name))


@pytest.mark.parametrize(
    ("config", "cause"), [(T5Config(), "an encoder-decoder model"), (BertConfig(), "an encoder;")]
)
def test_models_that_are_not_causal(tmp_path, config, cause):
    config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=cause):
        run(TransformersBackend(tmp_path))


def test_borrowing_what_cannot_generate(model):
    t5 = T5ForConditionalGeneration(T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=9))
    with pytest.raises(ValueError, match="encoder-decoder"):
        TransformersBackend.from_model(t5, tiny_tokenizer())
    with pytest.raises(ValueError, match="no language-model head"):
        TransformersBackend.from_model(model.model, tiny_tokenizer())
    with pytest.raises(TypeError, match="from_model"):
        TransformersBackend(model)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("config.json", "no config.json"),
        ("tokenizer.json", "Cannot load the tokenizer"),
        ("model.safetensors", "Cannot load the weights"),
    ],
)
def test_a_failed_load_names_the_part_and_is_tried_again(folder, tiny_folder, model, lost, cause):
    (folder / lost).unlink()
    backend = TransformersBackend(folder, device="cpu")
    with pytest.raises(ValueError, match=cause):
        run(backend)
    shutil.copy(tiny_folder / lost, folder)
    plain.assert_greedy(run(backend), model, [1, 2], 5)


@pytest.mark.parametrize("extra", [{}, {"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_an_adapters_folder_finds_its_base_and_is_batched(tiny_folder, tmp_path, extra):
    base = AutoModelForCausalLM.from_pretrained(tiny_folder)
    tuned = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False, **extra)).eval()
    tuned.save_pretrained(tmp_path)
    backend = TransformersBackend(tmp_path, device="cpu")
    plain.assert_greedy(run(backend), tuned, [1, 2], 5)
    assert isinstance(backend._engine._runner, TreeRunner)


def test_an_adapter_whose_base_is_gone(tmp_path):
    peft.LoraConfig(base_model_name_or_path="./gone").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"base model of the adapter.*\./gone"):
        run(TransformersBackend(tmp_path))


def test_a_subfolder_and_a_setting_of_the_config(folder):
    changed = AutoModelForCausalLM.from_pretrained(folder, rms_norm_eps=0.5)
    backend = TransformersBackend(folder.parent, device="cpu", subfolder="model", rms_norm_eps=0.5)
    plain.assert_greedy(run(backend), changed, [1, 2], 5)
    assert backend.model_identity() != TransformersBackend(folder, device="cpu").model_identity()


@pytest.mark.parametrize(
    "options",
    [{"dtype": "auto"}, {"torch_dtype": "auto"}, {"dtype": "bfloat16", "torch_dtype": None}],
)
def test_options_as_from_pretrained_reads_them(folder, options):
    tiny_model().bfloat16().save_pretrained(folder)
    backend = TransformersBackend(folder, device="cpu", subfolder=None, **options)
    assert backend.model_identity().endswith(" bfloat16")


def test_a_models_own_code_runs_only_when_trusted(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="trust_remote_code"):
        run(TransformersBackend(folder))
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file({name: w.clone() for name, w in weights.items()}, folder / "model.safetensors")
    with pytest.raises(ValueError, match=r"lm_head\.weight is missing"):
        run(TransformersBackend(folder))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "abacus"}, "device 'abacus'"),
        ({"device": "cuda:99"}, "device 'cuda:99'"),
        ({"dtype": "int4"}, "dtype must be"),
        ({"cache_bytes": -1}, "cache_bytes"),
        ({"cache_bytes": "2GB"}, "cache_bytes"),
        ({"cache_bytes": float("inf")}, "cache_bytes"),
        ({"revison": "main"}, "revison is neither an option"),
        ({"dtype": "int8", "device_map": "auto"}, "int8.*no device_map"),
        ({"device": "cpu", "cuda_graphs": True}, "needs a CUDA device"),
    ],
)
def test_bad_options(tiny_folder, options, cause):
    with pytest.raises(ValueError, match=cause):
        run(TransformersBackend(tiny_folder, **options))


@pytest.mark.parametrize(
    ("cuda", "bf16", "mps", "device", "dtype"),
    [
        (True, True, True, "cuda", torch.bfloat16),
        (True, False, False, "cuda", torch.float16),
        (False, False, True, "mps", torch.bfloat16),
        (False, False, False, "cpu", torch.float32),
    ],
)
def test_the_choice_of_device_and_dtype(monkeypatch, cuda, bf16, mps, device, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bf16)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    picked = hardware.pick_device(None)
    assert (picked.type, hardware.pick_dtype(None, picked)) == (device, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16])
def test_sixteen_bits(tiny_folder, model, dtype):
    token = run(TransformersBackend(tiny_folder, dtype=dtype))[0]
    assert token.prob == pytest.approx(plain.step(model, [1, 2])[1], abs=0.02)


@pytest.mark.parametrize("as_chat", [False, True])
def test_borrowing_from_langchain(tiny_folder, as_chat):
    llm = HuggingFacePipeline.from_model_id(str(tiny_folder), "text-generation")
    passes = count_passes(llm.pipeline.model)
    backend = TransformersBackend.from_langchain(ChatHuggingFace(llm=llm) if as_chat else llm)
    tokens = list(backend.stream(Request([1, 2], max_new_tokens=3)))
    assert len(passes) == 3
    plain.assert_greedy(tokens, llm.pipeline.model, [1, 2], 3)


def test_a_langchain_model_that_is_not_local():
    remote = ChatHuggingFace.model_construct(llm=HuggingFaceEndpoint.model_construct())
    with pytest.raises(TypeError, match="HuggingFaceEndpoint has no local model"):
        TransformersBackend.from_langchain(remote)


def test_loading_is_serial_and_leaves_the_environment_alone(tiny_folder, monkeypatch):
    """Changing it can crash any other thread that is reading it."""
    backend, changes = TransformersBackend(tiny_folder, device="cpu"), []
    backend.load_tokenizer()
    monkeypatch.setattr("os.putenv", lambda name, value: changes.append(name))
    monkeypatch.setattr("os.unsetenv", changes.append)
    monkeypatch.setattr("transformers.core_model_loading.ThreadPoolExecutor", None)
    assert run(backend)
    assert not changes
