"""Finds the model that training starts from, and puts a LoRA adapter on it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoTokenizer, PreTrainedModel, set_seed

from ..llm_backends.local.adapter import Adapter
from ..llm_backends.local.hub_files import HubFiles
from ..llm_backends.local.models import auto_class, twin_of
from .settings import TrainingSettings


def load_to_train(
    name: str, dtype: torch.dtype, training: TrainingSettings, begun_in: Path | None
) -> tuple[Any, Any]:
    """Returns the model with its own adapter or a new one to train, and its tokenizer.

    A new adapter is in the same layers as any that was saved under `begun_in`.
    """
    files = HubFiles(name, {})
    base = files.base() if files.adapter else files
    source = os.path.abspath(base.name) if os.path.isdir(base.name) else base.name  # it is saved
    with_vision = bool(files.adapter) and Adapter(files).was_trained_with_vision
    auto = auto_class(base.read_config(trust_remote_code=False), with_vision=with_vision)
    set_seed(training.seed)
    model = auto.from_pretrained(source, dtype=dtype, **base.options)
    if model.base_model is model and hasattr(model, "model"):
        model.base_model_prefix = "model"  # Llama 4's names nothing, and TRL finds the layers by it
    tokenizer = AutoTokenizer.from_pretrained(source, **base.options)
    if files.adapter:
        return PeftModel.from_pretrained(model, name, is_trainable=True, **files.options), tokenizer
    with torch.random.fork_rng(devices=[]):
        left_out = _left_out(model, begun_in)
    return get_peft_model(model, _lora(training.rank, "all-linear", left_out)), tokenizer


def _lora(rank: int, layers: str, left_out: str | None) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=layers,
        exclude_modules=left_out,
    )


def _left_out(model: PreTrainedModel, begun_in: Path | None) -> str | None:
    """Returns a pattern for the layers that are outside the language model or unfit for LoRA."""
    # An optimiser's state fits only the layers that it began with, which another version chose.
    for saved in sorted(begun_in.glob("**/adapter_config.json")) if begun_in else []:
        with suppress(AttributeError, ValueError):  # it is damaged
            return json.loads(saved.read_bytes()).get("exclude_modules")
    inside, head = _language_model_prefix(model), model.get_output_embeddings()
    patterns = [f"(?!{re.escape(inside)}).*"] if inside else []
    linear = {  # one of each kind
        rf".*\.{re.escape(name.rpartition('.')[2])}": layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer is not head and name.startswith(inside)
    }
    if not getattr(model, "is_quantized", False):  # those layers may run only on a GPU
        patterns += [kind for kind, layer in linear.items() if not _acts_as_linear(layer)]
    if not _accepts(model, "all-linear", "|".join(patterns) or None):
        patterns += [kind for kind in linear if not _accepts(model, kind, None)]
    return "|".join(patterns) or None


def _language_model_prefix(model: PreTrainedModel) -> str:
    """Finds the innermost model that holds the token embeddings, if there are others beside it."""
    if model.config.get_text_config() is model.config:
        return ""
    embeddings = model.get_input_embeddings()
    holders = [
        name
        for name, inner in model.named_modules()
        if isinstance(inner, PreTrainedModel) and embeddings in inner.modules()
    ]
    return holders[-1] and f"{holders[-1]}."


@torch.no_grad()
def _acts_as_linear(layer: torch.nn.Linear) -> bool:
    """Tells whether LoRA can add to a layer's output. A router's, for one, may be a tuple."""
    if type(layer).forward is torch.nn.Linear.forward:
        return True
    try:
        return layer(layer.weight.new_zeros(1, layer.in_features)).shape == (1, layer.out_features)
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False


def _accepts(model: PreTrainedModel, layers: str, left_out: str | None) -> bool:
    try:
        get_peft_model(twin_of(model), _lora(1, layers, left_out))
    except ValueError:
        return False
    return True
