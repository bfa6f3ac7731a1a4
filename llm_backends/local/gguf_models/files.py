"""A model whose config, tokenizer and weights all come from its GGUF files."""

import os
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, GenerationConfig, PreTrainedConfig
from transformers.utils.hub import extract_commit_hash

from ...common.identity import sampled_digest
from ...common.lazy import naming_the_cause
from ...templates.tokenizer import HFTokenizer
from ..hub_files import HubFiles
from .config import settings_of
from .contents import Contents
from .rope import rope_settings
from .vocabulary import end_ids_of, tokenizer_of
from .weights import load_model

_END = "tokenizer.ggml.eos_token_id"


class GgufFiles(HubFiles):
    """`name` is the folder or the repository that holds `file`, the first part of `paths`."""

    def __init__(self, name: str, file: str, paths: list[Path], options: dict[str, Any]) -> None:
        self.name, self.options, self._file, self._paths = name, options, file, paths
        self.adapter, self.holds_model = {}, True
        self.commit = None if os.path.isdir(name) else extract_commit_hash(str(paths[0]), None)
        with naming_the_cause(f"the file {file!r} of {name!r}"):
            self._contents = Contents(paths)
        self.has_chat_template = "tokenizer.chat_template" in self._contents.metadata

    def find(self, file: str) -> None:
        """Finds nothing, since the files beside a GGUF file may be another model's."""

    def label(self) -> str:
        if self.commit:
            return f"{self.name}/{self._file}"
        return f"{self._file} {sampled_digest(self._paths)}"

    def _config_and_unused(self, **options: Any) -> Any:
        del options["trust_remote_code"]
        settings = settings_of(self._contents)
        kind = CONFIG_MAPPING[settings["model_type"]]
        return kind.from_dict(settings, return_unused_kwargs=True, **options)

    def lost_settings(self, config: PreTrainedConfig) -> dict[str, Any]:
        with naming_the_cause(f"the RoPE scaling of {self._file!r}"):
            return rope_settings(self._contents, config)

    def read_generation(self, config: PreTrainedConfig) -> GenerationConfig:
        return GenerationConfig.from_model_config(config)

    def read_tokenizer(
        self, config: PreTrainedConfig, generation: Any, *, trust_remote_code: bool
    ) -> HFTokenizer:
        with naming_the_cause(f"the tokenizer of {self._file!r}"):
            tokenizer = tokenizer_of(self._contents)
            if generation.eos_token_id == self._contents.metadata.get(_END):  # else the user's
                generation.eos_token_id = end_ids_of(self._contents, tokenizer)
            return HFTokenizer(tokenizer, config, generation)

    def load_model(
        self, auto: Any, config: PreTrainedConfig, packing: torch.dtype | None, **options: Any
    ) -> Any:
        # The config has the user's settings already.
        options = {k: v for k, v in options.items() if k == "dtype" or not hasattr(config, k)}
        return load_model(auto, config, self._contents, packing, **options)
