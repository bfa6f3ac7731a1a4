"""Computes attention on a CPU for many paths that each add one token.

A masked call makes every row pay for every path's keys. In a fan, all rows attend to their common
trunk together, and each to its own tail in a padded batch, under one softmax.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..engine.scheduler import Chunk
from .groups import READ_COST, Indices, group_chunks, shared_length
from .score_mod import Scoring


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
    """Attends for rows that share their first `trunk` slots, reading the cache only once."""

    def __init__(self, chunks: Sequence[Chunk], trunk: int) -> None:
        self.rows = torch.tensor([chunk.rows.start for chunk in chunks])
        self._trunk = torch.tensor(chunks[0].path[:trunk], dtype=torch.int64)
        lengths = np.array([len(chunk.path) - trunk for chunk in chunks])
        is_used = np.arange(lengths.max()) < lengths[:, None]
        # Padding is masked, but must be a slot that has been written.
        tails = np.full(is_used.shape, chunks[0].path[0])
        tails[is_used] = np.concatenate([chunk.path[trunk:] for chunk in chunks])
        self._tails = torch.from_numpy(tails)
        self._bias = torch.where(torch.from_numpy(is_used), 0.0, -torch.inf)[:, None]
        self._places: dict[tuple[int, int], tuple[Tensor, Tensor, Tensor]] = {}

    def attend(self, query: Tensor, pool: Tensor, scoring: Scoring) -> Tensor:
        """Returns the attention output of this fan's rows, given the queries of all rows."""
        (count, length), (key_heads, size) = self._tails.shape, pool.shape[2:]
        repeats, vectors = query.shape[1] // key_heads, pool.view(-1, size)
        key_places, value_places, starts = self._places_in_pool(key_heads, repeats)
        # Everything below is laid out as [key heads, rows, query heads of each, ...].
        queries = query.unflatten(1, (key_heads, -1)).transpose(0, 1).index_select(1, self.rows)
        queries = queries.float().mul_(scoring.scale)
        tail_keys = vectors.index_select(0, key_places).float().view(key_heads, count, length, size)
        trunk_keys, trunk_values = pool.index_select(0, self._trunk).float().permute(1, 2, 0, 3)
        scores = [
            scoring.capped(queries @ tail_keys.mT).add_(self._bias),
            scoring.capped(queries.flatten(1, 2) @ trunk_keys.mT).unflatten(1, (count, repeats)),
        ]
        if scoring.sinks is not None:
            scores.append(scoring.sinks.view(key_heads, 1, -1, 1).expand(-1, count, -1, -1))
        weights = torch.cat(scores, -1).softmax(-1).flatten(1, 2)
        of_tails = weights[..., :length].to(pool.dtype).flatten()
        # This sums the values where they lie, with no copy of them.
        tails = embedding_bag(
            value_places, vectors, starts, mode="sum", per_sample_weights=of_tails
        )
        of_trunk = weights[..., length : length + len(self._trunk)]
        mixed = tails.float().view(key_heads, -1, size).baddbmm_(of_trunk, trunk_values)
        return mixed.view(key_heads, count, -1).transpose(0, 1).reshape(count, -1, size)

    def _places_in_pool(self, key_heads: int, repeats: int) -> tuple[Tensor, Tensor, Tensor]:
        """Finds the tails' keys and values among a pool's vectors, and where each sum starts."""
        if (key_heads, repeats) not in self._places:
            keys = self._tails * 2 * key_heads + torch.arange(key_heads)[:, None, None]
            values = (keys + key_heads).repeat_interleave(repeats, 1).flatten()
            starts = torch.arange(0, len(values), self._tails.shape[1])
            self._places[key_heads, repeats] = keys.flatten(), values, starts
        return self._places[key_heads, repeats]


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
