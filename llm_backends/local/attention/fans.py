"""Computes attention on a CPU for many paths that each add one token.

A masked call makes every row pay for every path's keys. In a fan, all rows attend to their common
trunk together, each attends to its own tail in a padded batch, and the two results are blended.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..engine.scheduler import Chunk
from .groups import READ_COST, Indices, group_chunks, shared_length


@dataclass(frozen=True)
class _Shape:
    rows: int
    trunk: int
    longest: int

    def cost(self, call_cost: int) -> int:
        """Estimates the work of attending in this shape, in row-key pairs."""
        tails = self.rows * (self.longest - self.trunk) * (READ_COST + 1)
        return call_cost * min(self.rows, 2) + self.trunk * (READ_COST + self.rows) + tails


class Fan:
    def __init__(self, chunks: Sequence[Chunk], trunk: int) -> None:
        self.rows = torch.tensor([chunk.rows.start for chunk in chunks])
        self._trunk = torch.tensor(chunks[0].path[:trunk])
        lengths = np.array([len(chunk.path) - trunk for chunk in chunks])
        is_used = np.arange(lengths.max()) < lengths[:, None]
        # Padding is masked, but must be a slot that has been written.
        tails = np.full(is_used.shape, chunks[0].path[0])
        tails[is_used] = np.concatenate([chunk.path[trunk:] for chunk in chunks])
        self._tails = torch.from_numpy(tails).flatten()
        self._bias = torch.where(torch.from_numpy(is_used), 0.0, -torch.inf)[:, None, None]
        self._gathered = torch.empty(0)  # reused by every layer

    def attend(self, query: Tensor, pool: Tensor, scale: float, sinks: Tensor | None) -> Tensor:
        """Takes all rows of the pass, and gives this fan's."""
        count, (key_heads, head_size) = len(self.rows), pool.shape[2:]
        queries = query.index_select(0, self.rows).view(count, key_heads, -1, head_size)
        tails = torch.index_select(pool, 0, self._tails, out=self._gathered)
        keys, values = tails.unflatten(0, (count, -1)).permute(2, 0, 3, 1, 4)
        mixed, log_sum = _attention(queries, keys, values, scale, self._bias)
        if len(self._trunk):
            keys, values = pool.index_select(0, self._trunk).permute(1, 2, 0, 3).chunk(2)
            together = queries.transpose(0, 1).reshape(1, key_heads, -1, head_size)
            trunk_mixed, trunk_log_sum = (
                part[0].unflatten(1, (count, -1)).transpose(0, 1)
                for part in _attention(together, keys, values, scale)
            )
            mixed.lerp_(trunk_mixed, (trunk_log_sum - log_sum).sigmoid_().unsqueeze_(-1))
            if sinks is not None:
                log_sum = log_sum.logaddexp(trunk_log_sum)
        if sinks is not None:
            mixed *= (log_sum - sinks.view(key_heads, -1)).sigmoid_().unsqueeze_(-1)
        return mixed.flatten(1, 2)


def split_off_fans(chunks: Sequence[Chunk], call_cost: int) -> tuple[list[Fan], list[Chunk]]:
    """Returns the fans that are cheaper than masked calls, and the chunks that are in none."""
    fans, rest = list[Fan](), [chunk for chunk in chunks if len(chunk.rows) > 1]
    singles = sorted((chunk for chunk in chunks if len(chunk.rows) == 1), key=lambda c: c.path)
    for members, shape in _neighbours(singles, call_cost):
        masked = (call_cost + group.cost for group in group_chunks(members, call_cost))
        if len(members) > 1 and shape.cost(call_cost) < sum(masked):
            fans.append(Fan(members, shape.trunk))
        else:
            rest += members
    return fans, rest


def _neighbours(chunks: Sequence[Chunk], call_cost: int) -> list[tuple[list[Chunk], _Shape]]:
    """Joins each chunk to the run before it while that is cheaper than leaving it alone."""
    runs: list[tuple[list[Chunk], _Shape]] = []
    previous: Indices = np.empty(0, dtype=np.int64)
    for chunk in chunks:
        path = np.array(chunk.path, dtype=np.int64)
        alone = _Shape(1, len(path) - 1, len(path))
        shared, previous = min(shared_length(previous, path), alone.trunk), path
        if runs:
            members, old = runs[-1]
            joined = _Shape(old.rows + 1, min(old.trunk, shared), max(old.longest, len(path)))
            if joined.cost(call_cost) <= old.cost(call_cost) + alone.cost(call_cost) + call_cost:
                runs[-1] = ([*members, chunk], joined)
                continue
        runs.append(([chunk], alone))
    return runs


def _attention(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attends, and also gives the log of each softmax's denominator."""
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return flash(queries, keys, values, attn_mask=bias, scale=scale)


@cache
def fans_work() -> bool:
    """Tells whether torch's private attention operator gets a small case right."""
    rows = torch.arange(8.0).view(1, 1, 2, 4) / 8
    scores = rows @ rows.mT / 2
    try:
        mixed, log_sum = _attention(rows, rows, rows, 0.5, torch.zeros(1, 1, 1, 2))
        is_mixed_right = torch.allclose(mixed, scores.softmax(-1) @ rows, atol=1e-5)
        return is_mixed_right and torch.allclose(log_sum, scores.logsumexp(-1), atol=1e-5)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return False
