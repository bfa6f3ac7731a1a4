"""Takes a model's large matrices from its files to packed layers, with no copy of them all.

They arrive in 16 bits (`loading_narrow`), are widened only while in use (`adopt_weights`), and are
then packed one at a time (`pack_weights`). Those of a GGUF file arrive unread instead. Everything
else is float32 in every precision.
"""

import os
import threading
from collections.abc import Generator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from unittest.mock import patch

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import PreTrainedModel

from ..native.memory import empty, return_free_memory
from .experts import SeparateExperts, has_stacked_experts
from .linear import Stored, StoredLinear, packed
from .unread import UnreadMatrix, joined

# A mapped file needs no reading, but stays in memory until all of it is packed.
_MOST_MAPPED = 2**31
_TRIMS = 32


@contextmanager
def loading_narrow(dtype: torch.dtype) -> Generator[None]:
    """Keeps the matrices that this thread loads in 16 bits: for float32, where that is exact."""
    thread, unread, kinds = threading.get_ident(), list[nn.Parameter](), set[str]()
    size = 0

    def narrow(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        is_matrix = isinstance(module, nn.Linear | nn.Embedding) or weight.ndim == 3
        is_large = is_matrix and weight.ndim > 1 and not isinstance(module, nn.Conv1d)
        if threading.get_ident() != thread or not is_large or weight.dtype != torch.float32:
            return
        if dtype != torch.float32:
            weight.data = weight.data.bfloat16()
        elif weight.is_meta:
            unread.append(weight)
        else:
            for kind in (torch.bfloat16, torch.float16):
                if all(torch.equal(part, part.to(kind).float()) for part in weight.chunk(64)):
                    weight.data = weight.data.to(kind)
                    return

    def read(path: str, *args: Any, **options: Any) -> Any:
        nonlocal size
        if threading.get_ident() != thread:
            return safe_open(path, *args, **options)
        file: Any = safe_open(path, *args, **{**options, "backend": "pread"})
        kinds.update(file.get_slice(name).get_dtype() for name in file.offset_keys())
        is_half, size = kinds == {"BF16"}, size + os.path.getsize(path)
        # All files are opened before any is read, and a weight is read in its place's dtype.
        for weight in unread:
            weight.data = weight.data.to(torch.bfloat16 if is_half else torch.float32)
        return safe_open(path, *args, **options) if is_half and size <= _MOST_MAPPED else file

    with (
        register_module_parameter_registration_hook(narrow),
        patch("transformers.modeling_utils.safe_open", read),
        # Turns off async loading, which would widen all at once. Setting its environment variable
        # instead could crash any thread that reads the environment.
        patch("transformers.core_model_loading.is_env_variable_true", return_value=True),
    ):
        yield


class NarrowEmbedding(nn.Module):
    """A table of float32 vectors that is stored in 16 bits, or as its file has it."""

    def __init__(self, stock: nn.Embedding) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = stock.weight.shape
        weight: Stored = stock.weight
        self._stored = weight.detach() if isinstance(weight, Tensor) else weight
        self._scale = getattr(stock, "embed_scale", 1)

    @cached_property
    def weight(self) -> Tensor:
        return joined([self._stored]).float()

    def leave_its_file(self) -> None:
        """Copies the table, which may be the last thing that keeps a file mapped."""
        if isinstance(self._stored, UnreadMatrix):
            self._stored.source.leave_its_file()
        else:
            self._stored = empty(*self._stored.shape, dtype=self._stored.dtype).copy_(self._stored)

    def forward(self, ids: Tensor) -> Tensor:
        if isinstance(self._stored, UnreadMatrix):
            return self._stored.look_up(ids).float() * self._scale
        return nn.functional.embedding(ids, self._stored).float() * self._scale


def takes_unread(module: nn.Module, name: str) -> bool:
    """Tells whether `adopt_weights` can take this weight of a module as an `UnreadMatrix`."""
    if has_stacked_experts(module):
        return name in ("gate_up_proj", "up_proj", "down_proj")
    return name == "weight" and (type(module) is nn.Linear or _is_lookup(module))


def adopt_weights(model: nn.Module) -> None:
    """Makes a model whose matrices may be in 16 bits compute in float32, in place."""
    for name, module in list(model.named_modules()):
        if _is_read_by_an_adapter(model, name):
            continue
        if type(module) is nn.Linear:
            model.set_submodule(name, StoredLinear(module.weight, module.bias))
        elif isinstance(module, nn.Embedding) and _is_narrow_table(module):
            model.set_submodule(name, NarrowEmbedding(module))
        elif has_stacked_experts(module):
            model.set_submodule(name, SeparateExperts(module))
        elif isinstance(module, PreTrainedModel):
            # It reads its dtype and device off its first parameter, and may be left with none.
            module.register_parameter("float32", nn.Parameter(torch.empty(0)))
    model.float()


def pack_weights(model: Any, dtype: torch.dtype) -> None:
    """Replaces each `StoredLinear` in place. The model then needs its files no more."""
    head = model.get_output_embeddings()
    # By name, so that each layer's first weights are freed as soon as it is replaced.
    sizes = {
        name: module.out_features * module.in_features
        for name, module in model.named_modules()
        if type(module) is StoredLinear
    }
    # A matrix is read whole to be packed, so the largest go first, while memory is still empty.
    for index, name in enumerate(sorted(sizes, key=sizes.__getitem__, reverse=True)):
        if index % (len(sizes) // _TRIMS + 1) == 0:  # each leaves a hole between the packed ones
            return_free_memory()
        linear = model.get_submodule(name)
        # Logits rounded to bfloat16 often tie, and confidence is the gap between them.
        is_exact = linear is head and dtype == torch.bfloat16
        model.set_submodule(name, packed(linear, torch.float32 if is_exact else dtype))
    return_free_memory()
    for module in model.modules():
        if isinstance(module, NarrowEmbedding):
            module.leave_its_file()


def _is_read_by_an_adapter(model: nn.Module, name: str) -> bool:
    """Tells whether a PEFT layer needs this one as it is. Its linear ones only call theirs."""
    parent, _, child = name.rpartition(".")
    return child == "base_layer" and type(model.get_submodule(parent)).__name__ != "Linear"


def _is_narrow_table(table: nn.Embedding) -> bool:
    is_wide = isinstance(table.weight, Tensor) and table.weight.dtype == torch.float32
    return _is_lookup(table) and not is_wide


def _is_lookup(module: nn.Module) -> bool:
    return type(module) is nn.Embedding or type(module).__name__.endswith("ScaledWordEmbedding")
