"""Runs layers with recurrent or convolutional state on the rows of a packed pass.

The stock layer is called once for each wave, with that wave's states gathered into its own cache.
"""

import inspect
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache
from transformers.cache_utils import LinearAttentionLayer

from ..engine.snapshots import Wave
from .delta_rule import with_step_in_place
from .pools import Pools

# On a CPU, a scan pads every run to whole chunks and costs their size squared.
_CPU_SCAN_CHUNK = 32
# A step copies its states several times. This many bytes of them stay in a CPU's cache meanwhile.
_CPU_STATE_BYTES = 2**23


class RecurrentLayers:
    """Takes over the `forward` of each layer of `model` that keeps a state in `cache`.

    `is_stepwise` is for layers that go on from a state only one token at a time.
    """

    def __init__(self, model: Any, cache: Cache, *, is_stepwise: bool) -> None:
        self._is_stepwise = is_stepwise
        self.pools = Pools()
        self._cache, self._device = cache, model.device
        self._waves: list[tuple[Tensor, Tensor | None, Tensor]] = []
        self.layers = [module for module in model.modules() if _keeps_state(module)]
        for layer in self.layers:
            forward = type(layer).forward
            if self._device.type == "cpu" and not hasattr(model, "hf_device_map"):
                forward = with_step_in_place(forward)  # it lacks the hook for offloaded weights
            layer.forward = partial(self._forward, layer, forward)
            if self._device.type == "cpu" and hasattr(layer, "chunk_size"):
                layer.chunk_size = min(layer.chunk_size, _CPU_SCAN_CHUNK)

    def start_pass(self, waves: list[Wave]) -> None:
        tensor = partial(torch.tensor, device=self._device)
        width = sys.maxsize
        if self._device.type == "cpu" and self.pools.tensors:
            width = max(1, _CPU_STATE_BYTES * len(self.layers) // self.pools.row_bytes)
        self._waves = [
            (
                tensor(wave.rows[part]),
                tensor(wave.sources[part]) if wave.sources else None,
                tensor(wave.targets[part]),
            )
            for wave in waves
            for part in (slice(start, start + width) for start in range(0, len(wave.rows), width))
        ]

    def spoil(self, kind: str) -> bool:
        """Fills the saved states of one kind with NaN, and tells whether there were any."""
        pools: Any = self.pools.tensors
        return bool([pool.fill_(torch.nan) for key, pool in pools.items() if key[1] == kind])

    def _forward(
        self, layer: Any, forward: Any, hidden_states: Tensor, *_: object, **__: object
    ) -> Any:
        stock: Any = self._cache.layers[layer.layer_idx]
        outputs, order = [], []
        for rows, sources, targets in self._waves:
            state = LinearAttentionLayer(stock.number_of_states)
            cache = Cache(layers=[state for _ in self._cache.layers])
            if sources is not None:
                self._load(layer, state, sources)
            for run in (
                rows.split(1, dim=1) if self._is_stepwise and sources is not None else [rows]
            ):
                outputs.append(forward(layer, hidden_states[0, run], cache=cache))
                order.append(run.flatten())
            self._save(layer, state, targets)
        places = torch.cat(order).argsort()

        def in_order(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat([part.flatten(0, 1) for part in parts])[None, places]

        if isinstance(outputs[0], tuple):
            return tuple(map(in_order, zip(*outputs, strict=True)))
        return in_order(outputs)

    def _load(self, layer: nn.Module, state: Any, sources: Tensor) -> None:
        for part in range(state.number_of_states):
            if (pool := self.pools.tensors.get((layer, "conv", part))) is not None:
                state.conv_states[part] = pool.index_select(0, sources)
                state.conv_kernel_size[part] = pool.shape[-1]
                state.is_conv_states_initialized[part] = state.has_previous_state[part] = True
            if (pool := self.pools.tensors.get((layer, "recurrent", part))) is not None:
                state.recurrent_states[part] = pool.index_select(0, sources)
                state.is_recurrent_states_initialized[part] = state.has_previous_state[part] = True

    def _save(self, layer: nn.Module, state: Any, targets: Tensor) -> None:
        for kind, parts in {"conv": state.conv_states, "recurrent": state.recurrent_states}.items():
            for part, rows in parts.items():
                if rows is not None:
                    self.pools.store((layer, kind, part), targets, rows)


def _keeps_state(module: nn.Module) -> bool:
    has_convolution = any(isinstance(child, nn.Conv1d) for child in module.children())
    return (
        has_convolution
        and hasattr(module, "layer_idx")
        and "cache" in inspect.signature(module.forward).parameters
    )
