"""Shortcuts that must change no result, and must step aside where they do not apply."""

import gc
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, modeling_utils
from transformers.models.llama.modeling_llama import LlamaMLP

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.attention import tree_attention
from backtrail.llm_backends.local.attention.fans import split_off_fans
from backtrail.llm_backends.local.attention.pools import Pools
from backtrail.llm_backends.local.attention.tree_attention import Scoring, TreePass
from backtrail.llm_backends.local.cpu import fused_layer
from backtrail.llm_backends.local.cpu import linear as cpu_linear
from backtrail.llm_backends.local.cpu.weights import loading_narrow
from backtrail.llm_backends.local.engine.prompt_lookup import PromptLookup
from backtrail.llm_backends.local.engine.scheduler import Chunk
from backtrail.llm_backends.local.runners.tree import TreeRunner
from support import plain
from support.kernels import IS_X86, OWN_BUILDS
from support.models import count_passes, tiny_model, tiny_tokenizer

# By the machine, and not by the shortcut's own check, whose failure must fail these tests.
on_x86 = pytest.mark.skipif(not IS_X86, reason="needs x86")


def load(model, folder):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return TransformersBackend(folder, device="cpu", dtype="float32")


def rounded(model, dtype=torch.float32):
    """Rounds the weights to bfloat16, but not the rotary angles."""
    for weight in model.parameters():
        weight.data = weight.bfloat16().to(dtype)
    return model


def run(backend, context, count, **options):
    tokens = list(backend.stream(Request(context, max_new_tokens=count, **options)))
    assert isinstance(backend._engine._runner, TreeRunner)
    return tokens


def kinds_of_layer(backend):
    return {type(module).__name__ for module in backend._engine._runner._batched.model.modules()}


def kernels_of(backend):
    modules = backend._engine._runner._batched.model.modules()
    return {kernel.__name__ for module in modules for kernel in getattr(module, "kernels", ())}


@on_x86
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_weights_from_bfloat16_are_stored_exactly_and_others_not_rounded(size):
    magnitudes = size * torch.logspace(0, -7, 64)
    full = (torch.rand(64, 64, generator=torch.Generator().manual_seed(0)) + 1) * magnitudes
    for weight, is_half in [(full.bfloat16().float(), True), (full, False)]:
        fast = cpu_linear.PackedLinear(cpu_linear.StoredLinear(weight, None), torch.float32)
        assert (fast.kernels == {cpu_linear.half_stored_kernel}) == is_half
        assert torch.equal(fast.weight, weight)


GRANITE = {"residual_multiplier": 0.3, "logits_scaling": 4, "embedding_multiplier": 3}
DENSE = {**GRANITE, "num_local_experts": 0, "shared_intermediate_size": 48, "mamba_n_heads": 4}
ATTENDING = {**DENSE, "layer_types": ["attention"] * 2}
OPTIONS = {
    "granite": [GRANITE],
    "granitemoehybrid": [{**ATTENDING, "position_embedding_type": kind} for kind in ("rope", None)],
    "llama": [{"logits_scaling": 8.0}],  # which it does not read
    "mistral": [{"sliding_window": 4}],
    "smollm3": [{"no_rope_layers": [1, 0]}],
}


@pytest.mark.parametrize("build", [*OWN_BUILDS, "torch"])
@pytest.mark.parametrize(
    ("family", "options"),
    [(name, one) for name in sorted(fused_layer.FAMILIES) for one in OPTIONS.get(name, [{}])],
)
def test_fused_layers_with_uneven_norms_and_biases(family, options, build, use_kernels, tmp_path):
    use_kernels(build)
    model = tiny_model(family, **options)
    for weight in model.parameters():
        weight.data = (weight + 0.2 * torch.randn_like(weight)).bfloat16().float()
    backend = load(model, tmp_path)
    plain.assert_greedy(run(backend, [1, 2, 3], 12), model, [1, 2, 3], 12)
    layers = backend._engine._runner._batched.model.model.layers
    kind = "FusedLayer" if build == "torch" else "NativeLayer"
    assert [type(layer).__name__ for layer in layers] == [kind] * 2


@pytest.mark.parametrize("build", [*OWN_BUILDS, *["torch"] * IS_X86])
def test_int8_stays_near_float32(build, model, use_kernels, tmp_path):
    use_kernels(build)
    exact = run(load(model, tmp_path), [1, 2, 3], 1, ranks=(1, 2, 3))[0].alternatives
    backend = TransformersBackend(tmp_path, device="cpu", dtype="int8")
    found = run(backend, [1, 2, 3], 1, ranks=(1, 2, 3))[0].alternatives
    assert [t.prob for t in found] == pytest.approx([t.prob for t in exact], rel=0.25)
    assert ("FusedLayer" if build == "torch" else "NativeLayer") in kinds_of_layer(backend)


@pytest.mark.skipif(not OWN_BUILDS, reason="needs our own kernels")
@pytest.mark.parametrize("build", [*OWN_BUILDS[:1], "torch"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", *["int8"] * IS_X86])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_weight_that_is_no_number_is_an_error(build, dtype, value, model, use_kernels, tmp_path):
    use_kernels(build)
    model.model.layers[0].mlp.down_proj.weight.data[0, 3] = value
    load(model.bfloat16(), tmp_path)
    with pytest.raises(ValueError, match="not finite"):
        run(TransformersBackend(tmp_path, device="cpu", dtype=dtype), [1, 2, 3], 1)


def test_a_layer_that_the_kernel_gets_wrong_stays_on_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(fused_layer, "silu", torch.nn.functional.gelu)
    model = rounded(tiny_model(hidden_act="gelu"))
    backend = load(model, tmp_path)
    plain.assert_greedy(run(backend, [1, 2], 8), model, [1, 2], 8)
    assert {"FusedLayer", "NativeLinear"} <= kinds_of_layer(backend)


def test_a_loaded_model_needs_its_file_no_more(model, tmp_path):
    backend = load(rounded(model, torch.bfloat16), tmp_path)
    before = run(backend, [1, 2], 6)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes((tmp_path / "model.safetensors").stat().st_size))
    backend.clear_cache()
    assert run(backend, [1, 2], 6) == before
    plain.assert_greedy(before, model.float(), [1, 2], 6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_file_is_unmapped_without_waiting_for_a_collection(model, tmp_path):
    backend = load(rounded(model, torch.bfloat16), tmp_path)
    gc.disable()
    try:
        run(backend, [1, 2], 1)
        assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


def test_another_threads_file_does_not_round_these_weights(model, tmp_path):
    rounded(model, torch.bfloat16).save_pretrained(tmp_path)
    with loading_narrow(torch.float32), ThreadPoolExecutor(1) as other:
        unread = torch.nn.Linear(2, 2, device="meta")
        other.submit(modeling_utils.safe_open, tmp_path / "model.safetensors", "pt").result()
    assert unread.weight.dtype == torch.float32


@pytest.mark.parametrize("default", [torch.bfloat16, torch.float64])
def test_torchs_default_dtype_changes_no_result(default, model, tmp_path):
    backend = load(rounded(model), tmp_path)
    before = run(backend, [1, 2], 3)
    backend.clear_cache()
    torch.set_default_dtype(default)
    try:
        assert run(backend, [1, 2], 3) == before
    finally:
        torch.set_default_dtype(torch.float32)


def test_granite_with_an_adapters_bias_on_its_head(tmp_path):
    load(rounded(tiny_model("granite", **GRANITE)), tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    with warnings.catch_warnings(action="ignore"):
        lora = LoraConfig(target_modules=["lm_head"], lora_bias=True)
        tuned = get_peft_model(base, lora).eval()
        torch.nn.init.normal_(base.lm_head.lora_B.default.bias)
        tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
        tokens = run(TransformersBackend(tmp_path / "adapter", device="cpu"), [1, 2], 4)
    plain.assert_greedy(tokens, tuned, [1, 2], 4)


def test_a_later_shard_in_float32_is_not_rounded(model, tmp_path):
    model.bfloat16()
    model.lm_head.weight.data = tiny_model().lm_head.weight.data
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    tiny_tokenizer().save_pretrained(tmp_path)
    backend = TransformersBackend(tmp_path, device="cpu", dtype="float32")
    run(backend, [1], 1)
    loaded = backend._engine._runner._batched.model
    assert torch.equal(loaded.lm_head.weight, model.lm_head.weight.cpu())


@on_x86
@pytest.mark.parametrize(
    ("dtype", "kind", "kernels"),
    [
        (torch.bfloat16, "PackedLinear", {"half_stored_kernel"}),
        (torch.float16, "PackedLinear", {"half_stored_kernel"}),
        (torch.float32, "PackedLinear", {"float32_kernel"}),
        (torch.bfloat16, "OneDnnLinear", set()),
    ],
)
def test_every_linear_layer_is_a_fast_one_on_torch(
    model, backend, tmp_path, dtype, kind, kernels, use_kernels
):
    use_kernels("torch")
    model.cpu().to(dtype).float()
    backend = load(model, tmp_path) if kernels else backend
    plain.assert_greedy(run(backend, [1, 2], 4), model, [1, 2], 4)
    assert {name for name in kinds_of_layer(backend) if "Linear" in name} == {kind}
    assert kernels_of(backend) == kernels


def test_a_layer_that_computes_something_else_is_not_fused(model, tmp_path, monkeypatch):
    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: 1.1 * forward(self, x))
    backend = load(model, tmp_path)
    plain.assert_greedy(run(backend, [1, 2], 8), model, [1, 2], 8)
    assert not {"FusedLayer", "NativeLayer"} & kinds_of_layer(backend)


def test_without_torchs_private_operators(model, tmp_path, monkeypatch, use_kernels):
    use_kernels("torch")
    for name in ("mkldnn", "quantized"):
        monkeypatch.setattr(torch.ops, name, object())
    monkeypatch.setattr(cpu_linear, "works", cpu_linear.works.__wrapped__)
    rounded(model)
    for backend in (load(model, tmp_path), TransformersBackend.from_model(model, tiny_tokenizer())):
        plain.assert_greedy(run(backend, [1, 2], 5), model, [1, 2], 5)
        assert kernels_of(backend) <= {"stock_kernel"}
        assert "OneDnnLinear" not in kinds_of_layer(backend)


@pytest.mark.parametrize(
    ("sinks", "softcap", "dtype", "tolerance"),
    [
        (None, None, torch.float32, 1e-5),
        (torch.tensor([-1.0, 0.0, 5.0, 9.0]), 2.0, torch.float32, 1e-5),
        (None, None, torch.bfloat16, 5e-3),
    ],
)
@pytest.mark.parametrize("trunk", [0, 1, 300])
def test_a_fan_attends_as_each_path_alone(
    trunk, sinks, softcap, dtype, tolerance, monkeypatch, use_kernels
):
    use_kernels("torch")
    monkeypatch.delattr(tree_attention, "scaled_dot_product_attention")  # the masked, slower way
    noise = torch.Generator().manual_seed(0)
    pool, query = (
        torch.randn(4000, 2, 2, 8, generator=noise),
        torch.randn(16, 4, 8, generator=noise),
    )
    pool = pool.to(dtype)
    pool[3999] = torch.nan  # a slot that was never written
    paths = [[*range(trunk), *range(400 + row, 3000 + 20 * row, 16)] for row in range(16)]
    chunks = [Chunk(path, range(row, row + 1)) for row, path in enumerate(paths)]
    assert split_off_fans(chunks, call_cost=2000)[1] == []
    pools, last = Pools(), torch.tensor([path[-1] for path in paths])
    pools.tensors[0] = pool
    mixed = TreePass(pools, last, chunks).attend(
        query, pool[last], None, Scoring(0.3, softcap, sinks)
    )
    for row, path in enumerate(paths):
        keys, values = pool[path].float().repeat_interleave(2, dim=2).permute(1, 2, 0, 3)
        scores = 0.3 * query[row, :, None] @ keys.mT
        weights = (softcap * (scores / softcap).tanh() if softcap else scores).exp()
        sunk = 0 if sinks is None else sinks.exp().view(4, 1, 1)
        expected = weights @ values / (weights.sum(-1, keepdim=True) + sunk)
        assert torch.allclose(mixed[row], expected[:, 0], atol=tolerance)


@pytest.mark.parametrize(
    ("tokens", "guess"),
    [
        ([1, 2, 3, 4, 5, 1, 2], [3, 4]),
        ([1, 2, 3, 4, 5, 6, 7, 1, 2, 3], [4, 5, 6]),
        ([1, 2, 3, 1, 2, 4, 9, 1, 2], [4, 9]),
        ([1, 2, 3, 2], []),
        ([1], []),
    ],
)
def test_a_guess_is_what_followed_the_last_match(tokens, guess):
    assert PromptLookup().guess(tokens, 7) == guess
    assert PromptLookup().guess(tokens, 1) == guess[:1]


@pytest.mark.parametrize("temperature", [0.0, 0.5])
def test_guessing_saves_passes_and_changes_no_token(smol, smol_backend, temperature):
    _, tokenizer = smol
    context = tokenizer.encode("The red fox ran over the old bridge to town. " * 3 + "The red")
    run(smol_backend, [1], 1)
    passes = count_passes(smol_backend._engine._runner._batched.model)
    guessed = run(smol_backend, context, 20, temperature=temperature)
    assert len(passes) < 15
    unguessed = run(TransformersBackend.from_model(*smol), context, 20, temperature=temperature)
    assert [token.id for token in guessed] == [token.id for token in unguessed]
    assert [t.gap for t in guessed] == pytest.approx([t.gap for t in unguessed], abs=1e-4)
