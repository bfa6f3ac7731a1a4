"""Ranks a pass's logits, and draws tokens from them."""

import torch
from torch import Tensor

from .library import Library, address
from .memory import empty

MOST_RANKS = 256
"""The kernel sorts by insertion, which is slow for more."""


def rank_logits(library: Library, logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Returns each row's `count` likeliest tokens, and its sum of exp(logit - largest logit)."""
    (rows, length), logits = logits.shape, logits.contiguous()
    if not 1 <= count <= length:
        raise ValueError(f"There is no rank {count} among {length} tokens.")
    ids, totals = empty(rows, count, dtype=torch.int64), empty(rows, 1)
    numbers = address(logits, rows, length), rows, length, count
    library.call("rank", *numbers, ids.data_ptr(), totals.data_ptr())
    return ids, totals


def draw_token(library: Library, logits: Tensor, temperature: float, seed: int) -> int:
    """Returns the token that Gumbel-max picks with the noise of `torch.rand` under that seed."""
    logits, length = logits.contiguous(), len(logits)
    return library.sample(address(logits, length), length, temperature, seed % 2**32)
