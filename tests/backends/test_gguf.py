"""A GGUF file loads in process, and is the model that it was made from."""

import subprocess
import sys

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import GCoTSettings, create_baseline
from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.cpu import unread
from backtrail.llm_backends.local.cpu.linear import int8_kernel, works
from backtrail.llm_backends.local.gguf_models.contents import Contents, StoredTensor
from support import plain
from support.gguf_file import write_gguf, write_tiny
from support.models import SMOL, tiny_model, tiny_tokenizer


def test_it_decodes_as_the_original_does_and_has_an_identity_of_its_own(tmp_path):
    model, tokenizer = tiny_model(vocab_size=261), tiny_tokenizer()
    tokenizer.add_tokens(["ab"])  # transformers reads no file without a merge
    write_gguf(model, tokenizer, tmp_path / "tiny.gguf", merges=["ab"])
    other = tiny_model(vocab_size=261, initializer_range=0.2)
    write_gguf(other, tokenizer, tmp_path / "other.gguf", merges=["ab"])
    (tmp_path / "config.json").write_text("{}")  # another model's, in the same folder
    backend = TransformersBackend(tmp_path / "tiny.gguf", device="cpu")
    request = Request([256, 5, 6], max_new_tokens=8)
    found, expected = (
        list(one.stream(request))
        for one in (backend, TransformersBackend.from_model(model, tokenizer))
    )
    assert [token.id for token in found] == [token.id for token in expected]
    assert [t.prob for t in found] == pytest.approx([t.prob for t in expected], abs=1e-4)
    same = TransformersBackend(tmp_path, gguf_file="tiny.gguf", device="cpu")
    other = TransformersBackend(tmp_path / "other.gguf", device="cpu")
    assert same.model_identity() == backend.model_identity() != other.model_identity()


def written(path, rope=None, quantization=None, **overrides):
    model = tiny_model(vocab_size=261, **overrides)
    with torch.no_grad():  # biases and norms start out all equal, which would hide a mix-up
        for name, weight in model.named_parameters():
            weight += torch.randn_like(weight) * 0.1 * (weight.ndim == 1 or "bias" in name)
    write_tiny(model, path, quantization=quantization, rope=rope(model) if callable(rope) else rope)
    return TransformersBackend(path, device="cpu"), model


KINDS = gguf.GGMLQuantizationType
CONTEXT = list(range(20))
GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "logits_scaling": 2.0,
    "residual_multiplier": 0.5,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
HYBRID = GRANITE | {
    "family": "granitemoehybrid",
    "layer_types": ["linear_attention", "full_attention"],
    "mamba_n_heads": 4,
    "mamba_d_state": 8,
    "shared_intermediate_size": 64,
}
YARN = {"scaling.type": "yarn", "scaling.factor": 32.0, "scaling.original_context_length": 4096}
GPT_OSS = EXPERTS | {"family": "gpt_oss", "head_dim": 16, "sliding_window": 8, "rope": YARN}
FAMILIES = {
    "Llama with biases": {"attention_bias": True, "mlp_bias": True},
    "Granite": GRANITE | {"family": "granite", "tie_word_embeddings": True},
    "Granite with experts": GRANITE | EXPERTS | {"family": "granitemoe"},
    "hybrid Granite": HYBRID | dict.fromkeys(EXPERTS, 0) | {"intermediate_size": 64},
    "hybrid Granite with experts": HYBRID | EXPERTS,
    "SmolLM3": {"family": "smollm3", "num_hidden_layers": 4},  # the fourth has no RoPE
    "gpt-oss": GPT_OSS,
}


def probs_of(path, **options):
    backend = TransformersBackend(path, device="cpu", **options)
    return [token.prob for token in backend.score(CONTEXT[:10], CONTEXT[10:])]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_decodes_as_the_original_does(tmp_path, caplog, family):
    path = tmp_path / "a.gguf"
    backend, model = written(path, **FAMILIES[family])
    plain.assert_greedy(list(backend.stream(Request(CONTEXT, max_new_tokens=6))), model, CONTEXT, 6)
    assert "one path at a time" not in caplog.text
    # float16 is not packed, so it reads each weight whole, as a GPU does.
    assert probs_of(path, dtype="float16") == pytest.approx(probs_of(path), rel=0.1)


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q5_0", "MXFP4"])
def test_quantized_rows_read_in_small_blocks_are_those_of_the_gguf_package(
    tmp_path, monkeypatch, kind
):
    path = tmp_path / "a.gguf"
    written(path, quantization=KINDS[kind], intermediate_size=64, **GPT_OSS)
    values = {
        one.name: torch.tensor(gguf.dequantize(one.data, one.tensor_type))
        for one in gguf.GGUFReader(path).tensors
    }
    assert all(one.whole().equal(values[name]) for name, one in Contents([path]).tensors.items())
    expected = probs_of(path)
    monkeypatch.setattr(unread, "_BLOCK_WEIGHTS", 7 * 32)
    assert probs_of(path) == pytest.approx(expected, rel=1e-3)


@pytest.mark.skipif(not works(int8_kernel), reason="int8 needs an x86 CPU")
def test_in_int8_no_matrix_is_unpacked_to_float32_and_the_file_is_then_free(tmp_path, monkeypatch):
    path, read, whole = tmp_path / "a.gguf", [], StoredTensor.whole
    written(path, quantization=KINDS.Q8_0, initializer_range=0.1, **FAMILIES["Granite"])
    expected = probs_of(path)
    monkeypatch.setattr(StoredTensor, "whole", lambda one: read.append(one.shape) or whole(one))
    backend = TransformersBackend(path, device="cpu", dtype="int8")
    backend.score([1], [2])
    path.write_bytes(b"")
    found = [token.prob for token in backend.score(CONTEXT[:10], CONTEXT[10:])]
    assert (found, set(read)) == (pytest.approx(expected, rel=0.1), {(32,)})


def test_settings_can_be_overridden(tmp_path):
    path = tmp_path / "a.gguf"
    written(path, **FAMILIES["Granite"])
    assert probs_of(path, logits_scaling=1e6) == pytest.approx([1 / 261] * 10, rel=1e-3)
    assert TransformersBackend(path, eos_token_id=[]).load_tokenizer().end_ids == set()
    with pytest.raises(ValueError, match="logit_scaling is neither an option"):
        probs_of(path, logit_scaling=1.0)


def test_a_digit_is_set_apart_first_as_in_llama_cpp(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["ĊĊ"])
    write_gguf(tiny_model(vocab_size=261), tokenizer, tmp_path / "a.gguf", merges=["ĊĊ"])
    assert TransformersBackend(tmp_path / "a.gguf").load_tokenizer().encode("\n\n1")[0] == 260


def test_a_call_ends_the_turn_of_gpt_oss(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["ab", "<|call|>"])
    model = tiny_model("gpt_oss", vocab_size=262, **EXPERTS)
    write_gguf(model, tokenizer, tmp_path / "a.gguf", merges=["ab"])
    assert 261 in TransformersBackend(tmp_path / "a.gguf").load_tokenizer().end_ids


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"llama", b"lemur", "does not read the GGUF architecture 'lemur'"),
        (b"blk.1.ffn_up.weight", b"blk.1.ffn_xx.weight", r"1\.mlp\.up_proj\.weight is missing"),
        (b"attn_q.bias", b"attn_x.bias", r"blk\.0\.attn_k\.bias, for which the model has no place"),
        (b"forward_length\4\0\0\0\x30", b"forward_length\4\0\0\0\x20", r"shape .*needs \[32, 32"),
    ],
)
def test_a_file_that_does_not_fit_its_model_is_refused(tmp_path, old, new, cause):
    path = tmp_path / "a.gguf"
    written(path, attention_bias=True)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        probs_of(path)


@pytest.mark.parametrize("length", [10, 2000, -100])
def test_a_download_that_broke_off(tmp_path, length):
    path = tmp_path / "a.gguf"
    written(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"a\.gguf is cut short"):
        TransformersBackend(path).load_tokenizer()


def llama_3_divisors(model):
    plain, scaled = (one.model.rotary_emb.inv_freq.cpu() for one in (tiny_model(), model))
    return {"rope_freqs.weight": plain / scaled}


ORIGINAL = {"original_max_position_embeddings": 32}
SHORT, LONG = [1.0, 1.5, 2.0, 2.5], [1.0, 3.0, 5.0, 7.0]


@pytest.mark.parametrize(
    ("kind", "parameters", "rope"),
    [
        ("linear", {"factor": 4.0}, {"scaling.type": "linear", "scaling.factor": 4.0}),
        ("linear", {"factor": 4.0}, {"scale_linear": 4.0}),
        ("default", {}, {"scaling.type": "none", "scaling.factor": 4.0}),
        (
            "yarn",
            {"factor": 64.0, **ORIGINAL},
            {"scaling.type": "yarn", "scaling.factor": 64.0, "scaling.original_context_length": 32},
        ),
        (
            "llama3",
            {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
            llama_3_divisors,
        ),
        (
            "longrope",
            {"short_factor": SHORT, "long_factor": LONG, "attention_factor": 1.25, **ORIGINAL},
            {
                "rope_factors_short.weight": torch.tensor(SHORT),
                "rope_factors_long.weight": torch.tensor(LONG),
                "scaling.attn_factor": 1.25,
                "scaling.original_context_length": 32,
            },
        ),
    ],
)
def test_rope_scaling_is_kept(tmp_path, kind, parameters, rope):
    parameters = {"rope_type": kind, "rope_theta": 10000.0, **parameters}
    backend, model = written(tmp_path / "a.gguf", rope, rope_parameters=parameters)
    for context in ([256, 5, 6], list(range(60))):
        found = list(backend.stream(Request(context, max_new_tokens=6)))
        plain.assert_greedy(found, model, context, 6)
    # Tokens that were cached without the scaling are not replayed.
    assert ("options" in backend.model_identity()) == (kind != "default")


@pytest.mark.parametrize(
    "rope", [{"scaling.alpha": 9.0}, {"scaling.type": "x", "scale_linear": 2.0}]
)
def test_rope_scaling_that_cannot_be_kept_is_refused(tmp_path, rope):
    with pytest.raises(ValueError, match=r"RoPE scaling of 'a\.gguf'.*cannot apply"):
        written(tmp_path / "a.gguf", rope)[0].load_tokenizer()


@pytest.mark.parametrize(("content", "cause"), [(None, "Cannot find"), (b"<html>", "Cannot load")])
def test_a_missing_or_broken_file(tmp_path, content, cause):
    if content:
        (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        TransformersBackend(tmp_path / "a.gguf").load_tokenizer()


@pytest.fixture(scope="module")
def smol_file(tmp_path_factory):
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    path = tmp_path_factory.mktemp("gguf") / "smol.Q8_0.gguf"
    write_gguf(model, AutoTokenizer.from_pretrained(SMOL), path, KINDS.Q8_0)
    return path


PEAK_OF_LOADING = """
import pathlib, re, sys
from backtrail.llm_backends import TransformersBackend
def memory(name):
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(re.search(name + r":\\s+(\\d+)", status)[1])
backend = TransformersBackend(sys.argv[1], device="cpu", dtype="int8")
backend.load_tokenizer()
before = memory("VmRSS")
backend.score([1, 2], [3])
print(memory("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not works(int8_kernel), reason="needs Linux on x86")
def test_in_int8_loading_takes_at_most_one_and_a_half_bytes_a_weight(smol_file):
    command = [sys.executable, "-c", PEAK_OF_LOADING, smol_file]
    peak = int(subprocess.run(command, capture_output=True, check=True).stdout)
    tensors = Contents([smol_file]).tensors.values()
    assert 1 < peak / sum(one.row_count * one.shape[-1] for one in tensors) <= 1.5


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_real_quantized_model_answers_through_its_chat_template(smol_file, dtype):
    backend = TransformersBackend(smol_file, device="cpu", dtype=dtype)
    graph = create_baseline(backend, "greedy", GCoTSettings(answer_format="text"))
    reply = graph.invoke({"messages": "What is the capital of France?"})["messages"][-1]
    assert ("Paris" in reply.text, reply.response_metadata["finish_reason"]) == (True, "stop")
    turns = [{"role": "user", "content": "Grüße, 1234 + 5!"}]
    original = TransformersBackend(SMOL).load_tokenizer()
    assert backend.load_tokenizer().encode_chat(turns) == original.encode_chat(turns)
