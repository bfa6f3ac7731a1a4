"""Chooses the build of the kernels to use, by trying each against torch."""

import logging
import os
from functools import cache

import torch

from .attention import SlotAttention
from .library import BUILDS, AbsentError, Library, load
from .logits import rank_logits
from .products import Matrix, Product

_log = logging.getLogger(__name__)


@cache
def kernels() -> Library | None:
    """Returns the fastest build that works here, or None if torch must do everything."""
    named = os.environ.get("BACKTRAIL_KERNELS")
    if named and named not in (*BUILDS, "torch"):
        raise ValueError(f"BACKTRAIL_KERNELS must be {', '.join(BUILDS)} or torch, not {named!r}.")
    for name in BUILDS:
        if named and name != named:
            continue
        try:
            _try(library := load(name))
        except OSError as reason:
            message = f"The {name} kernels cannot be used: {reason}."
            if named:
                raise ValueError(message) from None
            _log.log(logging.INFO if isinstance(reason, AbsentError) else logging.WARNING, message)
        else:
            return library
    return None


@torch.no_grad()
def _try(library: Library) -> None:
    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=seeded, dtype=torch.float32, device="cpu")

    seeded = torch.Generator().manual_seed(0)
    weight, inputs, pairs = noise(70, 96).bfloat16(), noise(7, 96), noise(7, 2, 1, 96)
    product, (keys, values) = inputs @ weight.float().T, pairs[:, :, 0].unbind(1)
    attention = SlotAttention(library, [(list(range(7)), range(7))])
    scores = (0.1 * inputs @ keys.T).masked_fill(product.new_ones(7, 7).triu(1) > 0, -torch.inf)
    mixed = attention(inputs[:, None], pairs, pairs.clone(), 0.1)[:, 0]
    trials = [
        (Product(Matrix(library, weight).pack())(inputs), product, 1e-5),
        (Product(Matrix(library, weight, is_int8=True))(inputs), product, 0.03),
        (mixed, scores.softmax(-1) @ values, 1e-5),
        (product.gather(1, rank_logits(library, product, 3)[0]), product.topk(3).values, 0),
    ]
    if not all((ours - theirs).norm() <= share * theirs.norm() for ours, theirs, share in trials):
        raise OSError("their results differ from torch's")
