"""Finds a model that is one GGUF file, on disk or in a hub's repository."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transformers import GenerationConfig, GgufConfig, PreTrainedConfig
from transformers.utils.hub import extract_commit_hash

from ..common.identity import sampled_digest
from ..common.lazy import naming_the_cause
from .gguf_rope import lost_rope_settings
from .hub_files import HubFiles


class GgufFile(HubFiles):
    """`name` is the folder or the repository that holds `file`. Nothing beside the file is read."""

    def __init__(self, name: str, file: str, options: dict[str, Any]) -> None:
        self.name, self.options, self._file = name, options, file
        self.adapter, self.holds_model = {}, True
        if missing := [package for package in ("gguf", "accelerate") if not find_spec(package)]:
            raise ValueError(f"A GGUF file needs {missing[0]}: install backtrail[gguf].")
        with naming_the_cause(f"the file {file!r} of {name!r}"):
            if not (path := self.find(file)):
                raise ValueError("there is no such file.")
        self._path = Path(path)
        self.commit = None if os.path.isdir(name) else extract_commit_hash(path, None)
        self.options = {**options, "gguf_file": file}
        if self.commit:
            self.options["revision"] = self.commit

    def label(self) -> str:
        if self.commit:
            return f"{self.name}/{self._file}"
        return f"{self._file} {sampled_digest([self._path])}"

    def lost_settings(self, config: PreTrainedConfig) -> dict[str, Any]:
        with naming_the_cause(f"the RoPE scaling of {self._file!r}"):
            return lost_rope_settings(self._path, config)

    def read_generation(self, config: PreTrainedConfig) -> GenerationConfig | None:
        return GenerationConfig.from_model_config(config)

    def weight_options(self) -> dict[str, Any]:
        # The engine has its own layers, and transformers' would download kernels.
        return {**self.options, "quantization_config": GgufConfig(dequantize=True)}


def files_of(name: str, gguf_file: str | None, options: dict[str, Any]) -> HubFiles:
    """Returns a model's files. A GGUF file may also be the end of `name`."""
    if not gguf_file and name.lower().endswith(".gguf") and not os.path.isdir(name):
        parts = name.split("/", 2)
        is_remote = (
            len(parts) == 3 and not os.path.isdir(os.path.dirname(name)) and parts[0].strip(".")
        )
        if is_remote:
            name, gguf_file = "/".join(parts[:2]), parts[2]
        elif os.path.isfile(name):
            name, gguf_file = os.path.split(os.path.abspath(name))
        elif len(parts) != 2 or os.path.isdir(parts[0]):  # a repository's name may end so too
            raise ValueError(f"Cannot find the GGUF file {name!r}.")
    return GgufFile(name, gguf_file, options) if gguf_file else HubFiles(name, options)
