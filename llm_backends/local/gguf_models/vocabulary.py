"""Builds a GGUF file's tokenizer, and lists the tokens that end its turns."""

from tokenizers import pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.integrations.gguf.gguf_tokenizer_mapping import (
    convert_gguf_tokenizer,
    get_gguf_tokenizer,
)

from .contents import Contents

# llama.cpp's names for the vocabularies that set each digit apart first. transformers has none.
_SINGLE_DIGITS = ("codeshell", "command-r", "exaone", "minerva-7b", "refact", "smollm", "starcoder")
_END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
# Ends that no key names: llama.cpp knows them by their text.
_END_TEXTS = {"gpt-oss": ("<|return|>", "<|call|>"), "gemma4": ("<turn|>", "<|tool_response>")}


def tokenizer_of(contents: Contents) -> PreTrainedTokenizerFast:
    architecture, described, options = get_gguf_tokenizer(str(contents.path))
    core, _ = convert_gguf_tokenizer(architecture, described)
    if described.get("pre_tokenizer_type") in _SINGLE_DIGITS:
        digits = pre_tokenizers.Digits(individual_digits=True)
        core.pre_tokenizer = pre_tokenizers.Sequence([digits, core.pre_tokenizer])
    return PreTrainedTokenizerFast(tokenizer_object=core, **options)


def end_ids_of(contents: Contents, tokenizer: PreTrainedTokenizerFast) -> list[int] | None:
    ids = [contents.metadata.get(f"tokenizer.ggml.{key}") for key in _END_KEYS]
    ids += contents.metadata.get("tokenizer.ggml.eos_token_ids", [])  # Ollama's
    ids += map(tokenizer.backend_tokenizer.token_to_id, _END_TEXTS.get(contents.architecture, ()))
    return [id for id in ids if id is not None] or None
