"""Linear layers with weights laid out for oneDNN, which on a CPU makes small batches cheap."""

import platform

import torch
from torch import Tensor, nn

_TYPICAL_ROWS = 16


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(
            linear.weight.detach(), _TYPICAL_ROWS
        )
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def pack_linear_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Replaces the layers of a model on the CPU in place, if this torch and processor allow it."""
    if not _packing_works(dtype):
        return
    # By name, so that each layer's first weights are freed as soon as they are packed.
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]
    for name in names:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, PackedLinear(linear))


@torch.no_grad()
def _packing_works(dtype: torch.dtype) -> bool:
    """The operators are private to torch, so they must first get a small product right."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    linear = nn.Linear(4, 4, bias=False, device="meta")
    linear.weight = nn.Parameter(torch.arange(16, dtype=dtype).view(4, 4))
    inputs = torch.arange(8, dtype=dtype).view(1, 2, 4)
    try:
        return torch.equal(PackedLinear(linear)(inputs), linear(inputs))
    except (AttributeError, RuntimeError, TypeError):
        return False
