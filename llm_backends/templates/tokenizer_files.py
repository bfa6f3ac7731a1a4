"""Loads a transformers tokenizer that splits text as the model's own `tokenizer.json` says."""

from typing import Any

from tokenizers import Tokenizer, decoders
from transformers import AutoTokenizer
from transformers.utils.hub import cached_file


def stock_tokenizer(name: str, **options: Any) -> Any:
    """Loads a tokenizer by Hugging Face id or folder. `options` are those of `AutoTokenizer`."""
    # With mistral-common installed, Mistral's models would get a tokenizer with no template.
    tokenizer = AutoTokenizer.from_pretrained(name, mistral_format=False, **options)
    core = getattr(tokenizer, "backend_tokenizer", None)
    # Other kinds depart from the file on purpose, by settings such as `legacy`.
    if core and isinstance(core.decoder, decoders.ByteLevel) and not options.get("gguf_file"):
        path = cached_file(
            name,
            "tokenizer.json",
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
            **options,
        )
        if path and _is_rebuilt(tokenizer):
            own = Tokenizer.from_file(path)
            core.normalizer, core.pre_tokenizer = own.normalizer, own.pre_tokenizer
    return tokenizer


def _is_rebuilt(tokenizer: Any) -> bool:
    """Tells whether its class takes only the file's vocabulary, and splits by rules of its own."""
    return getattr(type(tokenizer), "model", None) is not None
