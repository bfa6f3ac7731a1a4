"""Steps the gated delta rule in place, for CPUs.

The stock step makes four copies of each path's state, which is far larger than a CPU's cache.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

_STOCK_STEP = "torch_recurrent_gated_delta_rule"

Step = Callable[..., tuple[Tensor, Tensor]]


def with_step_in_place(forward: Any) -> Callable[..., Any]:
    """Returns a copy of a layer's `forward` that calls our step, or itself if it has no such step.

    Only the copy sees the change, so other models in the process stay as they are.
    """
    inner = inspect.unwrap(forward)
    if _STOCK_STEP not in inner.__code__.co_names:
        return forward
    names = {**inner.__globals__, _STOCK_STEP: _CheckedStep(inner.__globals__[_STOCK_STEP])}
    return FunctionType(
        inner.__code__, names, argdefs=inner.__defaults__, closure=inner.__closure__
    )


class _CheckedStep:
    """Uses the in-place step only after it has once given the stock step's result."""

    def __init__(self, stock: Step) -> None:
        self._stock = stock
        self.agrees: bool | None = None

    def __call__(self, *inputs: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        state = options.get("initial_state")
        if self.agrees is False or state is None or inputs[0].shape[1] != 1:
            return self._stock(*inputs, **options)
        if self.agrees:
            return _step(*inputs, **options)
        theirs = self._stock(*inputs, **options)
        try:
            ours = _step(*inputs, **{**options, "initial_state": state.clone()})
            pairs = zip(ours, theirs, strict=True)
            self.agrees = all((a - b).norm() < 1e-4 * b.norm() for a, b in pairs)
        except (RuntimeError, TypeError):
            self.agrees = False
        return theirs


def _step(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """Adds one token to each row's state, which it changes."""
    state, repeats = initial_state.flatten(0, 1), value.shape[2] // key.shape[2]
    pair = torch.stack([key, query], -2).repeat_interleave(repeats, 2).flatten(0, 2)
    pair = pair * (pair.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    pair[:, 1] *= query.shape[-1] ** -0.5
    decay, (keys, queries) = g.exp().view(-1, 1, 1), pair.split(1, 1)
    remembered, read = torch.bmm(pair, state).mul_(decay).split(1, 1)
    change = (value.reshape(remembered.shape) - remembered).mul_(beta.view(-1, 1, 1))
    state.mul_(decay).addcmul_(keys.mT, change)
    output = read + (queries * keys).sum(-1, keepdim=True) * change
    return output.view(value.shape), state.view(initial_state.shape)
