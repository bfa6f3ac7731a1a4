"""Tells which tensors of a GGUF file make each weight of a model, and how."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gguf
import torch
from torch import Tensor
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations.gguf.utils import get_gguf_conversion_mapping, is_gguf_arch_supported
from transformers.modeling_gguf_pytorch_utils import TENSOR_PROCESSORS

from .contents import Contents

# Ends of names that gguf's own table lacks, each with the tensors that it may be stored as.
_STORED_AS = {
    "experts.gate_up_proj": ["ffn_gate_exps.weight ffn_up_exps.weight", "ffn_gate_up_exps.weight"],
    "experts.gate_up_proj_bias": ["ffn_gate_exps.bias ffn_up_exps.bias"],
    "experts.down_proj": ["ffn_down_exps.weight"],
    "experts.down_proj_bias": ["ffn_down_exps.bias"],
    "router.weight": ["ffn_gate_inp.weight"],
    "shared_mlp.input_linear.weight": [
        "ffn_gate_shexp.weight ffn_up_shexp.weight",
        "ffn_gate.weight ffn_up.weight",
    ],
    "shared_mlp.output_linear.weight": ["ffn_down_shexp.weight", "ffn_down.weight"],
    "dt_bias": ["ssm_dt.bias"],
    "e_score_correction_bias": ["exp_probs_b.bias"],
}
# llama.cpp converts these architectures as it does others, which transformers can undo.
_CONVERTED_AS = {
    "granite": ["llama"],
    "granitehybrid": ["llama", "mamba"],
    "granitemoe": ["llama"],
    "smollm3": ["llama"],
}


@dataclass(frozen=True)
class Recipe:
    """`make` takes the tensors that `sources` names, and returns the weight."""

    sources: list[str]
    make: Callable[[list[Tensor]], Tensor]


def recipes_for(model: Any, contents: Contents) -> dict[str, Recipe]:
    """Returns a recipe for each weight that the file has. `model` may be on the meta device."""
    if is_gguf_arch_supported(contents.architecture):
        return _from_conversions(model.config, contents)
    [architecture] = (k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == contents.architecture)
    table = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    kinds = _CONVERTED_AS.get(contents.architecture, [contents.architecture])
    settings = model.config.to_dict()
    processors = [TENSOR_PROCESSORS[kind](settings) for kind in kinds if kind in TENSOR_PROCESSORS]
    is_interleaved, recipes = contents.architecture == "gpt-oss", dict[str, Recipe]()
    for name in model.state_dict():
        for sources in _stored_as(name, model.base_model_prefix, table):
            if all(source in contents.tensors for source in sources):
                make = partial(_processed, processors, sources, is_interleaved)
                recipes.setdefault(name, Recipe(sources, make))
    return recipes


def _stored_as(name: str, prefix: str, table: gguf.TensorNameMap) -> list[list[str]]:
    """Lists the ways in which a file may store a weight, the likeliest first."""
    ways = list[list[str]]()
    if layer := re.search(r"\.(\d+)\.", name):
        known = (way for end, some in _STORED_AS.items() if name.endswith(end) for way in some)
        ways += [[f"blk.{layer[1]}.{part}" for part in way.split()] for way in known]
    for spelling in (name, name.removeprefix(f"{prefix}.")):
        if found := table.get_name(spelling, (".weight", ".bias")):
            ways += [[found], [f"{found}.weight"]]
    return ways


def _processed(
    processors: list[Any], names: list[str], is_interleaved: bool, tensors: list[Tensor]
) -> Tensor:
    if len(tensors) == 2:  # the gate's outputs and the up projection's, after any axis of experts
        axis = 1 if "_exps" in names[0] else 0
        if is_interleaved:
            return torch.stack(tensors, axis + 1).flatten(axis, axis + 1)
        return torch.cat(tensors, axis)
    values = tensors[0].numpy()
    for processor in processors:
        values = processor.process(values, names[0], parsed_parameters={"tensors": {}}).weights
    return torch.from_numpy(values)


def _from_conversions(config: Any, contents: Contents) -> dict[str, Recipe]:
    """Follows the steps that transformers lists for its newer architectures."""
    steps = get_gguf_conversion_mapping(contents.architecture, config)
    renamings = [step for step in steps if isinstance(step, WeightRenaming)]
    converters = [step for step in steps if isinstance(step, WeightConverter)]
    matched = dict[str, dict[str | None, str]]()
    for source in contents.tensors:
        name, pattern = rename_source_key(source, renamings, converters)
        matched.setdefault(name, {})[pattern] = source
    recipes = dict[str, Recipe]()
    for name, sources in matched.items():
        if None in sources:
            recipes[name] = Recipe([sources[None]], lambda tensors: tensors[0])
        for converter in converters:
            if sources.keys() == set(converter.source_patterns):
                ordered = [sources[pattern] for pattern in converter.source_patterns]
                recipes[name] = Recipe(ordered, partial(_converted, converter))
    return recipes


def _converted(converter: Any, tensors: list[Tensor]) -> Tensor:
    sources, targets = converter.source_patterns, converter.target_patterns
    values: Any = {source: [one] for source, one in zip(sources, tensors, strict=True)}
    for operation in converter.operations:
        values = operation.convert(values, source_patterns=sources, target_patterns=targets)
    [weight] = values.values()
    return weight
