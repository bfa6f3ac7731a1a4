"""Builds a transformers config from a GGUF file's metadata."""

from dataclasses import fields
from typing import Any

from transformers import CONFIG_MAPPING
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.integrations.gguf.gguf_config_mapping import GGUF_CONFIG_ARCHS, get_gguf_config

from .contents import Contents

# The architectures that transformers reads under another name, and those that it does not read.
_RENAMED = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gpt-oss": "gpt_oss",
    "minimax-m2": "minimax_m2",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
}
_LIKE_LLAMA = {
    "granite": "granite",
    "granitehybrid": "granitemoehybrid",
    "granitemoe": "granitemoeshared",
    "smollm3": "smollm3",
}
# llama.cpp's keys that transformers' tables leave out. A config takes those that it has.
_MORE_KEYS = {
    "attention.key_length": ["head_dim"],
    "attention.scale": ["attention_multiplier"],
    "attention.sliding_window": ["sliding_window"],
    "embedding_scale": ["embedding_multiplier"],
    "expert_count": ["num_local_experts"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": [
        "shared_intermediate_size",
        "shared_expert_intermediate_size",
    ],
    "expert_used_count": ["num_experts_per_tok"],
    "logit_scale": ["logits_scaling"],
    "residual_scale": ["residual_multiplier"],
    "ssm.conv_kernel": ["mamba_d_conv"],
    "ssm.group_count": ["mamba_n_groups"],
    "ssm.state_size": ["mamba_d_state"],
    "ssm.time_step_rank": ["mamba_n_heads"],
}
# Settings that are on if any layer has such a tensor.
_SHOWN_BY = {
    "attention_bias": ".attn_q.bias",
    "use_qkv_bias": ".attn_q.bias",
    "mlp_bias": ".ffn_up.bias",
    "mamba_conv_bias": ".ssm_conv1d.bias",
}


def settings_of(contents: Contents) -> dict[str, Any]:
    """Returns what a `config.json` would hold, but for RoPE's scaling."""
    architecture = contents.architecture
    if architecture in GGUF_CONFIG_ARCHS:
        return get_gguf_config(contents.metadata, tuple(contents.tensors))
    kind = (_RENAMED | _LIKE_LLAMA).get(architecture, architecture)
    table = "llama" if architecture in _LIKE_LLAMA else kind.removesuffix("_text")
    if table not in GGUF_CONFIG_MAPPING or kind not in CONFIG_MAPPING:
        raise ValueError(
            f"backtrail does not read the GGUF architecture {architecture!r}. Give the model's "
            "Hugging Face id, or serve the file with llama.cpp."
        )
    keys: dict[str, Any] = GGUF_CONFIG_MAPPING[table]
    stated, has = contents.settings, {field.name for field in fields(CONFIG_MAPPING[kind])}
    settings: dict[str, Any] = {
        "model_type": kind,
        "vocab_size": contents.metadata.get("tokenizer.ggml.tokens"),  # read as their number
        "tie_word_embeddings": "output.weight" not in contents.tensors,
        "bos_token_id": contents.metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": contents.metadata.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": contents.metadata.get("tokenizer.ggml.padding_token_id"),
        **GGUF_CONFIG_DEFAULTS_MAPPING.get(kind, {}),
    }
    for key, value in stated.items():
        if keys.get(key):
            settings[keys[key]] = value
        elif value:  # llama.cpp writes 0 for none
            settings |= dict.fromkeys(has.intersection(_MORE_KEYS.get(key, ())), value)
    for name in has & _SHOWN_BY.keys():
        settings[name] = any(tensor.endswith(_SHOWN_BY[name]) for tensor in contents.tensors)
    if kind == "stablelm":
        settings["use_parallel_residual"] = "blk.0.ffn_norm.weight" not in contents.tensors
    return settings | (_of_granite(kind, stated) if kind.startswith("granite") else {})


def _of_granite(kind: str, stated: dict[str, Any]) -> dict[str, Any]:
    # A hybrid has a count for each layer, which is 0 for the recurrent ones.
    counts = stated.get("attention.head_count_kv", stated["attention.head_count"])
    counts = counts if isinstance(counts, list) else [counts]
    settings: dict[str, Any] = {"num_key_value_heads": max(counts)}
    if kind != "granitemoehybrid":
        return settings
    if not stated.get("expert_count"):
        settings |= {"num_local_experts": 0, "num_experts_per_tok": 0}
        shared = stated.get("expert_shared_feed_forward_length")
        settings["shared_intermediate_size"] = shared or stated["feed_forward_length"]
    return settings | {
        "layer_types": ["full_attention" if count else "linear_attention" for count in counts],
        "mamba_expand": stated["ssm.inner_size"] // stated["embedding_length"],
        # llama.cpp uses this key as the switch for RoPE.
        "position_embedding_type": "rope" if stated.get("rope.scaling.finetuned", True) else "nope",
    }
