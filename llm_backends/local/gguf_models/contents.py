"""Reads a GGUF model's metadata at once, and any rows of its tensors on demand."""

import math
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.integrations.gguf import dequant
from transformers.integrations.gguf.reader import read_gguf_metadata

_TYPES = gguf.GGMLQuantizationType
_FLOATS = {_TYPES.F32: torch.float32, _TYPES.F16: torch.float16, _TYPES.BF16: torch.bfloat16}
_BROKEN = "is cut short or damaged. Download it again."


class StoredTensor:
    """A tensor in a file, seen as a list of rows. `dtype` holds its values exactly."""

    def __init__(self, path: Path, entry: gguf.ReaderTensor) -> None:
        self.shape = tuple(reversed(entry.shape.tolist()))
        self.row_count = math.prod(self.shape[:-1])
        self.dtype = _FLOATS.get(entry.tensor_type, torch.float32)
        self._path, self._start, self._type = path, entry.data_offset, entry.tensor_type
        self._row_bytes = entry.n_bytes // self.row_count
        self._held: NDArray[np.uint8] | None = None

    def rows(self, numbers: Tensor) -> Tensor:
        blocks = np.asarray(self._bytes()[numbers.numpy()])
        if self._type in _FLOATS:
            return torch.from_numpy(blocks).view(self.dtype)
        if self._type in dequant.GGML_BLOCK:  # fewer types than gguf has, but on all threads
            return dequant.dequantize(torch.from_numpy(blocks), self._type).view(len(blocks), -1)
        return torch.from_numpy(gguf.dequantize(blocks, self._type))

    def whole(self) -> Tensor:
        return self.rows(torch.arange(self.row_count)).float().view(self.shape)

    def leave_its_file(self) -> None:
        """Takes the tensor into memory, still quantized."""
        size = self.row_count * self._row_bytes
        held = np.fromfile(self._path, np.uint8, size, offset=self._start)
        self._held = held.reshape(self.row_count, self._row_bytes)

    def _bytes(self) -> NDArray[np.uint8]:
        if self._held is not None:
            return self._held
        # Mapped anew each time, since a lasting map would keep all that was read in memory.
        return np.memmap(self._path, np.uint8, "r", self._start, (self.row_count, self._row_bytes))


class Contents:
    """What the parts of one model hold. The first part has the metadata."""

    def __init__(self, paths: list[Path]) -> None:
        self.path = paths[0]
        self.tensors = {name: one for path in paths for name, one in _tensors_of(path).items()}
        self.metadata: dict[str, Any] = read_gguf_metadata(str(self.path))[0]
        self.architecture: str = self.metadata["general.architecture"]
        if (count := self.metadata.get("split.count") or 1) != len(paths):
            raise ValueError(
                f"the model has {count} parts, and {len(paths)} were found. Their names must end "
                f"as in -00001-of-{count:05}.gguf."
            )
        prefix = f"{self.architecture}."
        self.settings = {
            key.removeprefix(prefix): value
            for key, value in self.metadata.items()
            if key.startswith(prefix)
        }


class _TableReader(gguf.GGUFReader):
    """Steps over arrays. The stock reader takes hundreds of megabytes for a vocabulary."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data, end = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", data, orig_offs)
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += 8 + struct.unpack_from("<Q", data, end)[0]
        else:
            end += count * np.dtype(self.gguf_scalar_to_np[gguf.GGUFValueType(kind)]).itemsize
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]


def _tensors_of(path: Path) -> dict[str, StoredTensor]:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path.name} is not a GGUF file.")
    try:
        return {entry.name: StoredTensor(path, entry) for entry in _TableReader(path).tensors}
    except (ArithmeticError, LookupError, ValueError, struct.error) as error:
        if _TYPES.__name__ in str(error):
            raise ValueError(f"the gguf package lacks its quantization: {error}.") from error
        raise ValueError(f"{path.name} {_BROKEN}") from error
