"""Replays small passes as CUDA graphs, padded to a few fixed sizes that are each recorded once."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .attention.fans import Fan
from .attention.groups import Group, Reach, group_chunks
from .attention.pools import Pools
from .attention.tree_attention import Call, TreePass
from .engine.scheduler import Plan
from .hardware import is_out_of_memory

_log = logging.getLogger(__name__)

ROW_COUNTS = (16, 32, 64, 128)
KEY_COUNTS = (512, 2048, 8192)

Forward = Callable[[TreePass, Tensor, Tensor, Tensor], Tensor]
Recorder = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
"""Records the kernels that a function launches, and returns one that launches them again."""


class _Buffers:
    """The input tensors of one size of pass. Filling them takes two copies to the device."""

    def __init__(self, rows: int, keys: int, device: torch.device) -> None:
        self._sizes = [rows] * 4 + [keys] * 2
        self._numbers = torch.zeros(sum(self._sizes), dtype=torch.int64, device=device)
        self.tokens, self.positions, self.new_slots, self.wanted_rows, *key_parts = (
            self._numbers.split(self._sizes)
        )
        self.key_slots, self.key_positions = key_parts
        self.visible = torch.zeros(rows, keys, dtype=torch.bool, device=device)

    def fill(self, plan: Plan, group: Group) -> None:
        """Copies a pass in, padded with repeats of its last row and with masked keys."""
        of_rows = plan.tokens, plan.positions, list(plan.row_of_slot), plan.wanted_rows()
        parts = zip((*of_rows, group.slots(), group.positions()), self._sizes, strict=True)
        numbers = [np.pad(part, (0, size - len(part)), "edge") for part, size in parts]
        self._numbers.copy_(torch.from_numpy(np.concatenate(numbers)))
        visible = np.zeros(self.visible.shape, dtype=bool)
        visible[group.rows, : group.key_count] = group.visible(None)
        visible[len(plan.tokens) :] = visible[len(plan.tokens) - 1]
        self.visible.copy_(torch.from_numpy(visible))


class _StaticPass(TreePass):
    """Attends in one masked call, which is worked out on the device."""

    def __init__(self, pools: Pools, buffers: _Buffers) -> None:
        super().__init__(pools, buffers.new_slots, [])
        self._buffers = buffers

    def _plan(
        self, query: Tensor, reach: Reach | None, repeats: int
    ) -> tuple[list[Fan], list[Call]]:
        buffers, visible = self._buffers, self._buffers.visible
        if reach:
            visible = visible & (buffers.key_positions >= reach.start(buffers.positions)[:, None])
        rows = torch.arange(len(visible), device=query.device)
        return [], [Call.masking(rows, buffers.key_slots, visible, query, repeats)]


class StaticPasses:
    def __init__(self, device: torch.device, record: Recorder) -> None:
        self._device = device
        self._record: Recorder | None = record
        self._recorded: dict[tuple[int, int], tuple[_Buffers, Callable[[], Tensor]]] = {}

    def forget(self) -> None:
        """Drops the recordings. They hold the pools' addresses, so call it when those move."""
        self._recorded.clear()

    def logits(self, plan: Plan, pools: Pools, forward: Forward) -> Tensor | None:
        """Returns a pass's logits, or None if it is too large or cannot be recorded."""
        wanted = len(plan.wanted_rows())
        rows = next((n for n in ROW_COUNTS if n >= max(len(plan.tokens), wanted)), None)
        if not (rows and self._record):
            return None
        [group] = group_chunks(plan.chunks, call_cost=2**62)
        if not (keys := next((n for n in KEY_COUNTS if n >= group.key_count), None)):
            return None
        buffers, replay = self._recorded.get((rows, keys), (None, None))
        buffers = buffers or _Buffers(rows, keys, self._device)
        buffers.fill(plan, group)
        try:
            replay = replay or self._record(partial(_run, forward, pools, buffers))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            _log.warning("This model runs without CUDA graphs: %s", str(error).partition("\n")[0])
            self._record = None
            return None
        self._recorded[rows, keys] = buffers, replay
        return replay()[:wanted]


def _run(forward: Forward, pools: Pools, buffers: _Buffers) -> Tensor:
    tree_pass = _StaticPass(pools, buffers)
    return forward(tree_pass, buffers.tokens, buffers.positions, buffers.wanted_rows)


def record_cuda_graph(device: torch.device, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Returns a function that replays `run`, and returns the same tensor each time."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        # What libraries and pools set up on first use must not be part of the graph.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            run()
        torch.cuda.current_stream().wait_stream(stream)
        # Other threads, such as the embedder's, go on using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = run()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
