"""Writes a checkpoint for llama.cpp, in the layout that its converter gives each family."""

import json

import gguf
import torch

from .models import tiny_tokenizer

_ARCHITECTURES = {"gpt_oss": "gpt-oss", "granitemoehybrid": "granitehybrid"}
_KEYS = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "shared_intermediate_size": "expert_shared_feed_forward_length",
    "sliding_window": "attention.sliding_window",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
    "mamba_d_conv": "ssm.conv_kernel",
    "mamba_d_state": "ssm.state_size",
    "mamba_n_groups": "ssm.group_count",
    "mamba_n_heads": "ssm.time_step_rank",
}


def write_gguf(model, tokenizer, path, quantization=None, merges=None, rope=None, **options):
    """`rope` has more keys and tensors. `options` are the writer's, such as for a split file."""
    config = model.config
    architecture = _ARCHITECTURES.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **options)
    keys = _keys_of(config)
    for key, value in (rope or {}).items():
        if key.endswith(".weight"):
            writer.add_tensor(key, value.numpy())
        else:
            keys[f"rope.{key}"] = value
    for key, value in keys.items():
        kind = gguf.GGUFValueType
        kind = kind.UINT32 if type(value) is int else kind.get_type(value)
        writer.add_key_value(f"{architecture}.{key}", value, kind)
    _add_vocabulary(writer, config, tokenizer, merges)
    for name, weight in _tensors_of(model, architecture):
        is_matrix = weight.ndim > 1 and weight.shape[-1] % 32 == 0 and name.endswith("weight")
        is_kept = "gate_inp" in name or "norm" in name
        kind = quantization if is_matrix and not is_kept else None
        values = weight.detach().contiguous().numpy()
        writer.add_tensor(name, gguf.quantize(values, kind) if kind else values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_tiny(model, path, **options):
    """For a model of 261 tokens: the tiny tokenizer's, and one merge, which transformers needs."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["ab"])
    write_gguf(model, tokenizer, path, merges=["ab"], **options)


def _keys_of(config):
    keys = {key: value for name, key in _KEYS.items() if (value := getattr(config, name, None))}
    keys["rope.freq_base"] = float(config.rope_parameters["rope_theta"])
    if config.model_type == "gpt_oss":
        keys["attention.key_length"] = keys["attention.value_length"] = config.head_dim
        keys["expert_feed_forward_length"] = config.intermediate_size
    if config.model_type == "granitemoehybrid":
        heads = [config.num_key_value_heads * ("full" in kind) for kind in config.layer_types]
        keys |= {"attention.head_count_kv": heads, "rope.scaling.finetuned": False}
        keys["ssm.inner_size"] = config.mamba_expand * config.hidden_size
    return keys


def _add_vocabulary(writer, config, tokenizer, merges):
    tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    special = tokenizer.added_tokens_decoder
    kinds = gguf.TokenType
    merges = merges or json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(tokens))]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)


def _tensors_of(model, architecture):
    config, is_gpt_oss = model.config, architecture == "gpt-oss"
    [known] = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        block = f"blk.{name.split('.')[2]}" if ".layers." in name else ""
        if ".experts." in name or "shared_mlp" in name:
            shared = "_shexp" if config.num_local_experts else ""
            end = "_exps" if ".experts." in name else shared
            end += ".bias" if name.endswith("bias") else ".weight"
            weight = weight.mT if is_gpt_oss and weight.ndim == 3 else weight
            if "down_proj" in name or "output_linear" in name:
                yield f"{block}.ffn_down{end}", weight
            else:
                pair = (weight[:, ::2], weight[:, 1::2]) if is_gpt_oss else weight.chunk(2, -2)
                yield from zip(
                    [f"{block}.ffn_gate{end}", f"{block}.ffn_up{end}"], pair, strict=True
                )
        elif name.endswith("router.weight"):
            yield f"{block}.ffn_gate_inp.weight", weight
        elif name.endswith("dt_bias"):
            yield f"{block}.ssm_dt.bias", weight
        else:
            name += ".weight" if name.endswith("sinks") else ""
            yield names.get_name(name, [".weight", ".bias"]), _laid_out(name, weight, config)


def _laid_out(name, weight, config):
    if ("q_proj" in name or "k_proj" in name) and config.model_type != "gpt_oss":
        # llama.cpp rotates neighbouring dimensions, and transformers the two halves.
        heads = config.num_attention_heads if "q_proj" in name else config.num_key_value_heads
        halves = weight.unflatten(0, (heads, 2, -1))
        return halves.transpose(1, 2).flatten(0, 2)
    if name.endswith(("A_log", ".D")):
        return (-torch.exp(weight) if name.endswith("A_log") else weight)[:, None]
    return weight[None] if "mamba.norm" in name else weight.squeeze()
