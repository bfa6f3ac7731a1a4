"""Writes a Llama checkpoint for llama.cpp."""

import json

import gguf


def write_gguf(model, tokenizer, path, quantization=None, merges=None, rope=None):
    """`rope` has more keys and tensors, as llama.cpp's converter writes them."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for key, value in (rope or {}).items():
        if key.endswith(".weight"):
            writer.add_tensor(key, value.numpy())
        else:
            writer.add_key_value(f"llama.rope.{key}", value, gguf.GGUFValueType.get_type(value))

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

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).flatten(0, 2)
        values, kind = weight.detach().numpy(), quantization if weight.ndim == 2 else None
        values = gguf.quantize(values, kind) if kind else values
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
