"""Tells which models can be run, and copies a model without copying its weights."""

import copy
from collections import OrderedDict
from typing import Any, TypeVar

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
)

M = TypeVar("M", bound=torch.nn.Module)


def check_causal(name: str, config: PreTrainedConfig) -> None:
    if config.is_encoder_decoder:
        kind = "an encoder-decoder model"
    elif type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        kind = "an encoder"
    else:
        return
    raise ValueError(f"{name!r} is {kind}; backtrail needs a causal (decoder-only) language model.")


def auto_class(config: PreTrainedConfig, *, with_vision: bool) -> Any:
    """Returns the class that loads a model: for text alone if it can be, unless `with_vision`."""
    kind = type(config)
    writes_about_images = kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
        with_vision or kind not in MODEL_FOR_CAUSAL_LM_MAPPING
    )
    return AutoModelForImageTextToText if writes_about_images else AutoModelForCausalLM


def has_inexact_state(config: PreTrainedConfig, dtype: torch.dtype, device: torch.device) -> bool:
    """Tells whether a model is recurrent, and runs in 16 bits or on a GPU."""
    layers = getattr(config.get_text_config(), "layer_types", None) or ()
    is_recurrent = not {"linear_attention", "hybrid"}.isdisjoint(layers)
    return is_recurrent and (dtype.itemsize == 2 or device.type != "cpu")


def without_peft_wrapper(model: Any) -> PreTrainedModel:
    """Unwraps a PEFT model whose adapters work within the layers."""
    if not hasattr(model, "peft_type"):
        return model
    config = model.active_peft_config
    if config.peft_type in ("LORA", "IA3") and not getattr(config, "alora_invocation_tokens", None):
        return model.get_base_model()
    return model


def twin_of(model: M, *, keeps_hooks: bool = True) -> M:
    """Copies a model's layers, config and flags, but shares its weights."""
    copies, twins = dict[int, Any](), dict[int, Any]()

    def share(module: Any) -> Any:
        if module is None or id(module) in twins:
            return twins.get(id(module))
        twin = twins[id(module)] = object.__new__(type(module))
        state = vars(module)
        children = {name: share(child) for name, child in module._modules.items()}
        vars(twin).update(state, _modules=children)
        for name in state.keys() & {"config", "scaling"}:
            vars(twin)[name] = copy.deepcopy(state[name], copies)
        if not keeps_hooks:
            vars(twin).update(_forward_hooks=OrderedDict(), _forward_pre_hooks=OrderedDict())
        return twin

    twin = share(model)
    twins.clear()  # `share` refers to itself, and would hold every weight until a collection
    return twin
