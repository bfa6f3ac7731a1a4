"""Finds a model that is one GGUF file, and restores the RoPE scaling that transformers drops."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig, GgufConfig, PreTrainedConfig
from transformers.integrations.gguf.reader import (
    GgufHeader,
    load_gguf_state_dict,
    read_gguf_metadata,
)
from transformers.utils.hub import extract_commit_hash

from ..common.identity import sampled_digest
from ..common.lazy import naming_the_cause
from .hub_files import HubFiles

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
    "scaling.finetuned": None,
}
_DIVISORS = {
    "rope_freqs.weight": ("short_factor", "long_factor"),
    "rope_factors_short.weight": ("short_factor",),
    "rope_factors_long.weight": ("long_factor",),
}


class GgufFile(HubFiles):
    """`name` is the folder or the repository that holds `file`. Nothing beside the file is read."""

    def __init__(self, name: str, file: str, options: dict[str, Any]) -> None:
        self.name, self.options, self._file = name, options, file
        self.adapter, self.holds_model = {}, True
        if missing := [package for package in ("gguf", "accelerate") if not find_spec(package)]:
            raise ValueError(f"A GGUF file needs {missing[0]}: install backtrail[gguf].")
        with naming_the_cause(f"the file {file!r} of {name!r}"):
            if not (path := self.find(file)):
                raise ValueError("there is no such file.")
        self._path = Path(path)
        self.commit = None if os.path.isdir(name) else extract_commit_hash(path, None)
        self.options = {**options, "gguf_file": file}
        if self.commit:
            self.options["revision"] = self.commit

    def label(self) -> str:
        if self.commit:
            return f"{self.name}/{self._file}"
        return f"{self._file} {sampled_digest([self._path])}"

    def lost_settings(self, config: PreTrainedConfig) -> dict[str, Any]:
        with naming_the_cause(f"the RoPE scaling of {self._file!r}"):
            return _lost_rope_settings(self._path, config)

    def read_generation(self, config: PreTrainedConfig) -> GenerationConfig | None:
        return GenerationConfig.from_model_config(config)

    def weight_options(self) -> dict[str, Any]:
        # The engine has its own layers, and transformers' would download kernels.
        return {**self.options, "quantization_config": GgufConfig(dequantize=True)}


def files_of(name: str, gguf_file: str | None, options: dict[str, Any]) -> HubFiles:
    """Returns a model's files. A GGUF file may also be the end of `name`."""
    if not gguf_file and name.lower().endswith(".gguf") and not os.path.isdir(name):
        parts = name.split("/", 2)
        is_remote = (
            len(parts) == 3 and not os.path.isdir(os.path.dirname(name)) and parts[0].strip(".")
        )
        if is_remote:
            name, gguf_file = "/".join(parts[:2]), parts[2]
        elif os.path.isfile(name):
            name, gguf_file = os.path.split(os.path.abspath(name))
        elif len(parts) != 2 or os.path.isdir(parts[0]):  # a repository's name may end so too
            raise ValueError(f"Cannot find the GGUF file {name!r}.")
    return GgufFile(name, gguf_file, options) if gguf_file else HubFiles(name, options)


def _lost_rope_settings(path: Path, config: PreTrainedConfig) -> dict[str, Any]:
    """Returns the config settings that restore the scaling. Raises ValueError if none can."""
    loaded: dict[str, Any] = getattr(config, "rope_parameters", None) or {}
    # With a set for each kind of layer, as in Gemma 3, sliding windows are not scaled.
    own = loaded.get("full_attention", loaded)
    if own.get("rope_type", "default") != "default":
        return {}
    if not (scaling := _scaling(str(path), config.max_position_embeddings if own else 0)):
        return {}
    if not own:
        raise ValueError(f"{type(config).__name__} has no setting for it.")
    restored = own | scaling
    settings = {
        "rope_parameters": restored if own is loaded else loaded | {"full_attention": restored}
    }
    # Phi-3 has this beside its RoPE parameters too, and prefers that copy.
    return settings | {k: v for k, v in scaling.items() if k.startswith("original") and k in config}


def _scaling(path: str, window: int) -> dict[str, Any]:
    metadata, tensors = read_gguf_metadata(path)
    prefix, found = f"{metadata['general.architecture']}.rope.", dict[str, Any]()
    for key, value in metadata.items():
        if key.startswith(f"{prefix}scal"):
            if key.removeprefix(prefix) not in _KEYS:
                raise ValueError(f"it has {key}, which backtrail cannot apply.")
            if name := _KEYS[key.removeprefix(prefix)]:
                found[name] = value
    # As in llama.cpp, a factor without a type is linear.
    kind, factor = found.pop("rope_type", "linear"), found.pop("factor", 0) or 1.0
    is_scaled = kind != "none" and factor != 1
    original = {"original_max_position_embeddings": window}
    if names := _DIVISORS.keys() & tensors:
        if is_scaled and kind != "longrope":
            raise ValueError(f"it has both {kind} scaling and {min(names)}.")
        stored = load_gguf_state_dict(GgufHeader.from_file(path))
        # LongRoPE divides each frequency by a number of its own, so it can express Llama 3's.
        divisors = {
            k: stored[n][...].to(torch.float32).tolist() for n in names for k in _DIVISORS[n]
        }
        plain = {"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0}
        return plain | original | found | divisors
    if not is_scaled:
        return {}
    if kind not in ("linear", "yarn"):
        raise ValueError(f"its type is {kind!r}, which backtrail cannot apply.")
    return {"rope_type": kind, "factor": factor} | (original | found if kind == "yarn" else {})
