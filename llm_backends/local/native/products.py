"""Multiplies by a matrix in int8, or exactly by one that is stored in bfloat16."""

from ctypes import byref

import torch
from torch import Tensor

from .library import Library, address, struct
from .memory import empty, short_lived

_Matrix = struct(
    outputs="n",
    inputs="n",
    is_int8="n",
    stored="p",
    is_stored_half="n",
    panels="p",
    steps="p",
    offsets="p",
)
_Around = struct(norm="p", epsilon="f", is_gated="n", bias="p", scale="f", adds="n")


class Matrix:
    """Weights of shape [outputs, inputs]. Until `pack`, each product reads them where they lie."""

    def __init__(self, library: Library, weight: Tensor, *, is_int8: bool = False) -> None:
        is_half = weight.dtype == torch.bfloat16
        if not weight.is_cpu or not (is_half or is_int8):
            raise ValueError("An exact matrix must be in bfloat16, and any matrix on the CPU.")
        self.library, (self.outputs, self.inputs) = library, weight.shape
        self._held = [(weight if is_half else weight.float()).contiguous()]
        self.struct = _Matrix(*weight.shape, is_int8, self._held[0].data_ptr(), is_half)
        if is_int8:
            self.pack()

    def pack(self) -> "Matrix":
        """Lays the weights out for products, and lets go of the first ones."""
        if not (matrix := self.struct).panels:
            panels = empty(self.library.packed_bytes(byref(matrix)), dtype=torch.uint8)
            held = [panels, empty(self.outputs), empty(self.outputs, dtype=torch.int32)]
            matrix.panels, matrix.steps, matrix.offsets = (part.data_ptr() for part in held)
            self.library.call("pack", byref(matrix))
            self._held, matrix.stored = held, None
        return self


class Product:
    """A linear layer, with the steps around it that share its pass over memory.

    The inputs are first normalised by `norm`'s weights and epsilon. If `is_gated`, each row is
    twice as long, and stands for SiLU of its first half times its second. `scale` comes last.
    One that `adds` to its outputs is for a `Layer`.
    """

    def __init__(
        self,
        matrix: Matrix,
        bias: Tensor | None = None,
        *,
        norm: tuple[Tensor, float] | None = None,
        is_gated: bool = False,
        scale: float = 1.0,
        adds: bool = False,
    ) -> None:
        weights, epsilon = norm or (None, 0.0)
        self.matrix, self._held = matrix, (weights, bias)
        self._width = matrix.inputs * (2 if is_gated else 1)
        parts = address(weights, matrix.inputs), epsilon, is_gated, address(bias, matrix.outputs)
        self.around = _Around(*parts, scale, adds)

    def __call__(self, inputs: Tensor) -> Tensor:
        matrix, inputs = self.matrix, inputs.contiguous()
        outputs = short_lived(*inputs.shape[:-1], matrix.outputs)
        rows = outputs.numel() // matrix.outputs
        numbers = address(inputs, rows, self._width), rows, outputs.data_ptr()
        matrix.library.call("multiply", byref(matrix.struct), byref(self.around), *numbers)
        return outputs
