"""Builds a tiny random model of any family, by shrinking the sizes in its default config."""

import dataclasses

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .models import BOS, DEVICE, END, VOCAB_SIZE

FAMILIES = sorted([*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "mistral3", "qwen3_vl"])
LAYERS = 4
MOST_WEIGHTS = 20_000_000

_SIZES = {
    VOCAB_SIZE: "vocab_size vocab_size_per_layer_input decoder_vocab_size unpadded_vocab_size",
    BOS: "bos_token_id decoder_start_token_id",
    END: "eos_token_id pad_token_id",
    512: "max_position_embeddings n_positions max_seq_len max_target_positions",
    64: "hidden_size n_embd d_model embedding_size word_embed_proj_dim emb_dim lru_width",
    48: "intermediate_size ffn_dim decoder_ffn_dim n_inner d_ff dff d_inner ffn_hidden_size "
    "intermediate_size_mlp dense_intermediate_size mlp_intermediate_size",
    16: "head_dim global_head_dim v_head_dim kv_channels swa_head_dim swa_v_head_dim kv_lora_rank "
    "q_lora_rank moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size linear_key_head_dim "
    "linear_value_head_dim linear_head_dim index_head_dim",
    8: "sliding_window attention_chunk_size attention_window_size window_size qk_rope_head_dim "
    "qk_nope_head_dim rotary_dim hidden_size_per_layer_input laurel_rank mamba_d_state state_size "
    "ssm_state_size mamba_chunk_size chunk_size floor_scale",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads "
    "num_experts num_local_experts n_routed_experts moe_num_experts linear_num_value_heads "
    "linear_num_heads swa_num_attention_heads zero_expert_num",
    2: "num_key_value_heads num_global_key_value_heads swa_num_key_value_heads moe_k moe_topk "
    "num_experts_per_tok num_experts_per_token top_k_experts linear_num_key_heads",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace depth "
    "num_kv_shared_layers",
}
SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}
SIZE_OF |= dict.fromkeys(
    ["num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"], LAYERS
)

_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16}
_CONV = {"layer_types": ["conv", "full_attention"] * 2}
SPECIAL = {
    "bamba": {**_MAMBA, "attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"rope_theta": 10000.0, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 2, "n_output_layers": 1},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "xlstm": {"embedding_dim": 64, "num_blocks": 2},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "granitemoehybrid": {**_MAMBA, "layer_types": ["linear_attention", "full_attention"] * 2},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": _CONV,
    "lfm2_moe": _CONV,
    "longcat_flash": {"qk_head_dim": 16, "head_dim": 8},
    "mamba2": {"num_heads": 8},
    "ministral": {"head_dim": 16},
    "nemotron": {"num_key_value_heads": 2},
    "rwkv": {"attention_hidden_size": 64},
    "xlnet": {"d_head": 16},
    "zaya": {"num_experts_per_tok": 1},
}


def auto_class(config):
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    return AutoModelForCausalLM if is_causal else AutoModelForImageTextToText


def tiny_family(family):
    """Raises whatever the family does where this shrinking does not suit it."""
    config = _shrunk(CONFIG_MAPPING[family](), SPECIAL.get(family, {}))
    auto = auto_class(config)
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MOST_WEIGHTS:
            raise MemoryError("it stays large")
    torch.manual_seed(0)
    model = auto.from_config(config, attn_implementation="eager", dtype=torch.float32)
    # No weight stays at 0 or 1, the context changes the next token, and all fit in 16 bits.
    for weight in model.parameters():
        spread = 0.1 if weight.ndim > 1 else 0.2
        weight.data = (weight + spread * torch.randn_like(weight)).bfloat16().float()
    model.generation_config.eos_token_id = END
    return model.to(DEVICE).eval()


def _shrunk(config, special):
    names, defaults = [field.name for field in dataclasses.fields(config)], vars(config)
    values = {name: defaults[name] for name in names if name in defaults}
    values.pop("per_layer_config", None)
    count = getattr(config, "num_hidden_layers", None)
    by_layer = [n for n, v in values.items() if isinstance(v, list) and len(v) == count]
    chosen = _varied_layers(list(zip(*(values[name] for name in by_layer), strict=True)))
    for name, value in values.items():
        if isinstance(value, PreTrainedConfig):
            values[name] = _shrunk(value, special.get(name, {}))
        elif name in by_layer and name not in SIZE_OF:
            values[name] = [value[layer] for layer in chosen]
        elif name in SIZE_OF and (value or name.endswith("_id")):
            values[name] = SIZE_OF[name]
    if defaults.get("num_key_value_heads", 0) == defaults.get("num_attention_heads"):
        values["num_key_value_heads"] = SIZE_OF["num_attention_heads"]
    if "is_decoder" in values or type(config) in MODEL_FOR_MASKED_LM_MAPPING:
        values["is_decoder"] = True
    values |= {n: v for n, v in special.items() if not isinstance(values.get(n), PreTrainedConfig)}
    return type(config)(**values)


def _varied_layers(kinds):
    """Picks layers of as many kinds as fit, and ends on the last."""
    firsts = sorted({kinds.index(kind) for kind in kinds})
    return [*(firsts * LAYERS)[: LAYERS - 1], len(kinds) - 1]
