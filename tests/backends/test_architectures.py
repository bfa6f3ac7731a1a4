import platform
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import peft
import pytest
import torch
from torch.nn.functional import pad
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.attention import recurrent
from backtrail.llm_backends.local.attention.delta_rule import _CheckedStep
from backtrail.llm_backends.local.runners.serial import SerialRunner
from backtrail.llm_backends.local.runners.tree import TreeRunner
from backtrail.llm_backends.local.runners.trial import Trial
from support import plain
from support.families import tiny_family
from support.models import DEVICE, count_passes, run_together, tiny_model, tiny_tokenizer

MIXED_LAYERS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
NO_GROUPED_HEADS = {"num_key_value_heads": None}
MAMBA_HEADS = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 20,
}
# One of each kind of layer, and what the families' default configs leave out. None is the default.
FAST = {
    "deepseek_v3": None,
    "gemma2": {
        **MIXED_LAYERS,
        "head_dim": 16,
        "attn_logit_softcapping": 0.5,
        "attn_implementation": "eager",
    },
    "gemma3": None,
    "gpt2": {**NO_GROUPED_HEADS, "scale_attn_by_inverse_layer_idx": True},
    "gpt_oss": None,
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"], **MAMBA_HEADS},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama": {},
    "llama4_text": None,
    "mamba": {},
    "mistral3": None,
    "mixtral": {"sliding_window": 8, "num_local_experts": 4},
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 20},
    "qwen2": {**MIXED_LAYERS, "use_sliding_window": True},
    "qwen3_5_text": None,
    "smollm3": {**MIXED_LAYERS, "use_sliding_window": True, "no_rope_layers": [1, 0]},
}


def build(family):
    return tiny_family(family) if FAST[family] is None else tiny_model(family, **FAST[family])


def assert_decodes_plainly(backend, model):
    """Forks of one prompt, an unrelated one, and a rollback from 30 tokens to 5."""
    prompt = random.Random(0).choices(range(256), k=12)

    def run(context, count):
        tokens = list(backend.stream(Request(context, max_new_tokens=count)))
        return tokens, context, count

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, [prompt, [*prompt[:9], 1], [4, 2]], [30, 12, 12]))
    results.append(run([*prompt, *(token.id for token in results[0][0][:5]), 3], 10))
    for tokens, context, count in results:
        plain.assert_greedy(tokens, model, context, count)


@pytest.mark.parametrize("family", FAST)
def test_fast_families_borrowed_and_loaded(family, tmp_path):
    model = build(family)
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    borrowed = TransformersBackend.from_model(model, tiny_tokenizer())
    for backend in (borrowed, TransformersBackend(tmp_path, device=DEVICE, dtype="float32")):
        assert_decodes_plainly(backend, model)
        assert isinstance(backend._engine._runner, TreeRunner)


@pytest.mark.parametrize(
    ("family", "forgets"), [("mamba", True), ("jamba", True), ("mamba2", False), ("lfm2", False)]
)
def test_a_forgotten_state_does_not_pass_for_rounding(family, forgets):
    assert Trial(tiny_family(family).bfloat16()).check_batching().is_stepwise == forgets


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_fewer_bits_stay_near_float32(family, dtype, tmp_path):
    if dtype == "int8" and (
        DEVICE != "cpu" or platform.machine().lower() not in ("x86_64", "amd64")
    ):
        pytest.skip("needs an x86 CPU")
    model = tiny_family(family)
    model.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    backend = TransformersBackend(tmp_path, device=DEVICE, dtype=dtype)
    context, errors = random.Random(0).choices(range(256), k=40), []
    for token in backend.stream(Request(list(context), max_new_tokens=12)):
        errors.append(abs(token.prob / plain.next_probs(model, context)[token.id].item() - 1))
        context.append(token.id)
    assert statistics.median(errors) < 0.05
    assert isinstance(backend._engine._runner, TreeRunner)


@pytest.mark.parametrize("cache_bytes", [0, 20_000, None])
def test_recurrent_forks_and_long_prompts_under_any_budget(cache_bytes):
    model, rng = build("granitemoehybrid"), random.Random(1)
    backend = TransformersBackend.from_model(model, tiny_tokenizer(), cache_bytes=cache_bytes)
    prompt = rng.choices(range(256), k=530)
    for lengths in ([530, 530, 20, 25], [529, 530, 22]):
        requests = [Request(prompt[:length], max_new_tokens=3) for length in lengths]
        for request, tokens in zip(requests, run_together(backend, requests), strict=True):
            plain.assert_greedy(tokens, model, list(request.context), 3)


def test_large_recurrent_states_step_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(recurrent, "_CPU_STATE_BYTES", 1)
    model = tiny_family("qwen3_5_text")
    assert_decodes_plainly(TransformersBackend.from_model(model, tiny_tokenizer()), model)


def test_a_recurrent_fork_repeats_no_token():
    model, prompt = build("lfm2"), list(range(40))
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    written = [token.id for token in backend.stream(Request(prompt, max_new_tokens=10))]
    passes = count_passes(model)
    for context in ([*prompt, *written[:6], 3], [*prompt, 5], prompt):
        list(backend.stream(Request(context, max_new_tokens=1)))
    assert passes == [[3], [5], [39]]


def test_coarse_eager_scores_in_sixteen_bits_do_not_rule_out_batching():
    model = tiny_model("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    for layer in model.model.layers:  # as in Qwen2.5, on channels that position hardly turns
        layer.self_attn.k_proj.bias.data[7::8] = layer.self_attn.q_proj.bias.data[7::8] = 40
    backend = TransformersBackend.from_model(model.bfloat16(), tiny_tokenizer())
    list(backend.stream(Request([1, 2], max_new_tokens=1)))
    assert isinstance(backend._engine._runner, TreeRunner)


def test_layers_that_mix_rows_outside_attention_are_found_out(monkeypatch, caplog):
    """A family's name proves nothing: here each row also takes in the one before it."""
    forward = LlamaMLP.forward
    monkeypatch.setattr(
        LlamaMLP, "forward", lambda self, x: forward(self, x) + pad(x, (0, 0, 1, -1))
    )
    model = tiny_model()
    assert_decodes_plainly(TransformersBackend.from_model(model, tiny_tokenizer()), model)
    assert caplog.text.count("one path at a time and without a cache, which is slow: batched") == 1


@pytest.mark.parametrize(
    ("family", "reason"), [("bloom", "its logits differ"), ("deepseek_v32", "indexed_attention")]
)
def test_other_families_take_the_slow_path_and_say_so_once(family, reason, caplog):
    model = tiny_family(family)
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    assert_decodes_plainly(backend, model)
    assert isinstance(backend._engine._runner, SerialRunner)
    assert caplog.text.count("one path at a time, which is slow: ") == 1
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("config", "runner"),
    [
        (peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False), TreeRunner),
        (peft.LoraConfig(init_lora_weights=False, use_dora=True), TreeRunner),
        (peft.IA3Config(task_type="CAUSAL_LM", init_ia3_weights=False), TreeRunner),
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3), SerialRunner),
        (peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3), SerialRunner),
    ],
)
def test_peft_models(config, runner):
    model = peft.get_peft_model(tiny_model(), config).eval()
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    assert_decodes_plainly(backend, model)
    assert isinstance(backend._engine._runner, runner)
    assert plain.step(model, [4, 2]) != plain.step(tiny_model(), [4, 2])


def test_a_wrapped_forward_is_still_called(model):
    layer, calls = model.model.layers[0], []
    forward = layer.forward
    layer.forward = lambda *args, **options: calls.append(1) or forward(*args, **options)
    backend = TransformersBackend.from_model(model, tiny_tokenizer())
    list(backend.stream(Request([1], max_new_tokens=3)))
    assert len(calls) == 3
    assert_decodes_plainly(backend, model)


@pytest.mark.parametrize("is_varied", [False, True])
def test_the_delta_rule_is_stepped_in_place_only_where_that_agrees(is_varied):
    def stock(*inputs, **options):
        output, state = torch_recurrent_gated_delta_rule(*inputs, **options)
        return output + is_varied, state

    noise = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    inputs = noise(3, 1, 2, 8), noise(3, 1, 2, 8), noise(3, 1, 4, 6)
    options = {"g": -noise(3, 1, 4), "beta": noise(3, 1, 4), "use_qk_l2norm_in_kernel": True}
    options |= {"initial_state": noise(3, 4, 8, 6), "output_final_state": True}
    expected, step = stock(*inputs, **options), _CheckedStep(stock)
    for _ in range(2):
        torch.testing.assert_close(step(*inputs, **options), expected)
    assert step.agrees is not is_varied
