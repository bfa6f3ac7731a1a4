"""Restores a GGUF file's RoPE scaling, which transformers drops."""

from typing import Any

from transformers import PreTrainedConfig

from .contents import Contents

# llama.cpp's keys under `rope.`, with transformers' names for them.
_KEYS = {
    "scale_linear": "factor",
    "scaling.type": "rope_type",
    "scaling.factor": "factor",
    "scaling.original_context_length": "original_max_position_embeddings",
    "scaling.attn_factor": "attention_factor",
    "scaling.yarn_attn_factor": "attention_factor",
    "scaling.yarn_beta_fast": "beta_fast",
    "scaling.yarn_beta_slow": "beta_slow",
    "scaling.yarn_truncate": "truncate",
    "scaling.finetuned": None,
}
_DIVISORS = {
    "rope_freqs.weight": ("short_factor", "long_factor"),
    "rope_factors_short.weight": ("short_factor",),
    "rope_factors_long.weight": ("long_factor",),
}


def rope_settings(contents: Contents, config: PreTrainedConfig) -> dict[str, Any]:
    """Returns the config settings that restore the scaling. Raises ValueError if none can."""
    loaded: dict[str, Any] = getattr(config, "rope_parameters", None) or {}
    # With a set for each kind of layer, as in Gemma 3, sliding windows are not scaled.
    own = loaded.get("full_attention", loaded)
    # gpt-oss has YaRN by default, and the file has its numbers.
    if own.get("rope_type", "default") not in ("default", "yarn"):
        return {}
    if not (scaling := _scaling(contents, config.max_position_embeddings if own else 0)):
        return {}
    if not own:
        raise ValueError(f"{type(config).__name__} has no setting for it.")
    restored = own | scaling
    settings = {
        "rope_parameters": restored if own is loaded else loaded | {"full_attention": restored}
    }
    # Phi-3 has this beside its RoPE parameters too, and prefers that copy.
    return settings | {k: v for k, v in scaling.items() if k.startswith("original") and k in config}


def _scaling(contents: Contents, window: int) -> dict[str, Any]:
    tensors, found = contents.tensors, dict[str, Any]()
    for key, value in contents.settings.items():
        if key.startswith("rope.scal"):
            if key.removeprefix("rope.") not in _KEYS:
                raise ValueError(f"it has {key}, which backtrail cannot apply.")
            if name := _KEYS[key.removeprefix("rope.")]:
                found[name] = value
    # As in llama.cpp, a factor without a type is linear.
    kind, factor = found.pop("rope_type", "linear"), found.pop("factor", 0) or 1.0
    is_scaled = kind != "none" and factor != 1
    original = {"original_max_position_embeddings": window}
    if names := _DIVISORS.keys() & tensors:
        if is_scaled and kind != "longrope":
            raise ValueError(f"it has both {kind} scaling and {min(names)}.")
        # LongRoPE divides each frequency by a number of its own, so it can express Llama 3's.
        divisors = {k: tensors[n].whole().tolist() for n in names for k in _DIVISORS[n]}
        plain = {"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0}
        return plain | original | found | divisors
    if not is_scaled:
        return {}
    if kind not in ("linear", "yarn"):
        raise ValueError(f"its type is {kind!r}, which backtrail cannot apply.")
    return {"rope_type": kind, "factor": factor} | (original | found if kind == "yarn" else {})
