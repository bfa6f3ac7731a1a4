"""A matrix that stays in its file, in any encoding, until its rows are needed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from ..native.memory import empty

_BLOCK_WEIGHTS = 2**19  # decoding takes several float32 copies of a block


class RowSource(Protocol):
    def rows(self, numbers: Tensor) -> Tensor:
        """Returns these rows, decoded."""
        ...

    def leave_its_file(self) -> None:
        """Takes all rows into memory, as they are encoded."""


@dataclass(frozen=True, eq=False)
class UnreadMatrix:
    """The rows of `source` that `numbers` lists. With two axes of numbers, a stack of matrices."""

    source: RowSource
    numbers: Tensor
    width: int
    dtype: torch.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.numbers.shape, self.width)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Self]:
        return (replace(self, numbers=numbers) for numbers in self.numbers)

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Reads a few rows at a time, and yields them after their place."""
        step = _BLOCK_WEIGHTS // self.width or 1
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            yield rows, self.source.rows(self.numbers[rows]).to(self.dtype)

    def look_up(self, ids: Tensor) -> Tensor:
        return self.source.rows(self.numbers[ids.flatten()]).view(*ids.shape, self.width)


def joined(parts: list[Tensor | UnreadMatrix]) -> Tensor:
    """Returns the rows of all parts as one matrix, with no other copy on the way."""
    if len(parts) == 1 and isinstance(parts[0], Tensor):
        return parts[0]
    dtype = parts[0].dtype if len({part.dtype for part in parts}) == 1 else torch.float32
    lengths = [len(part) for part in parts]
    matrix = empty(sum(lengths), parts[0].shape[1], dtype=dtype)
    for part, place in zip(parts, matrix.split(lengths), strict=True):
        for rows, block in [(slice(None), part)] if isinstance(part, Tensor) else part.blocks():
            place[rows] = block
    return matrix
