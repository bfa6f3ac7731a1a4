"""Finds a model's files, in a folder or at one commit of a hub's repository."""

import json
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig, PreTrainedConfig
from transformers.utils import CONFIG_NAME
from transformers.utils.hub import cached_file, extract_commit_hash
from transformers.utils.peft_utils import ADAPTER_CONFIG_NAME

from ..common.identity import sampled_digest, weight_files
from ..common.lazy import cannot_load, naming_the_cause
from ..templates.tokenizer import HFTokenizer, read_generation_config, read_tokenizer
from .cpu.weights import loading_narrow

HUB_OPTIONS = frozenset(
    {"cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"}
)


def find_file(name: str, file: str, options: dict[str, Any]) -> str | None:
    """Returns the path of a file in a folder or a repository, which it downloads if need be."""
    options = {key: options[key] for key in HUB_OPTIONS & {*options}}
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False, **options)


class HubFiles:
    """The files of a model or an adapter. `options` pin the commit that was found first."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        is_folder = os.path.isdir(name)
        try:
            config, adapter = self.find(CONFIG_NAME), self.find(ADAPTER_CONFIG_NAME)
        except (OSError, ValueError) as error:
            raise self._not_found() from error
        if not (config or adapter):
            if is_folder:
                raise ValueError(
                    f"Cannot find a model in the folder {self._folder()!r}: it has no "
                    f"{CONFIG_NAME} and no {ADAPTER_CONFIG_NAME}."
                )
            raise self._not_found()
        self.commit = None if is_folder else extract_commit_hash(config or adapter, None)
        if self.commit:
            self.options = {**options, "revision": self.commit}
        with naming_the_cause(f"the adapter of {name!r}"):
            self.adapter: dict[str, Any] = json.loads(Path(adapter).read_bytes()) if adapter else {}
        # As in transformers, a repository's adapter always names its base model.
        self.holds_model = not self.adapter or bool(is_folder and config)

    def find(self, file: str) -> str | None:
        return find_file(self.name, file, self.options)

    def base(self) -> "HubFiles":
        """Finds the model that this adapter was trained on."""
        if not (name := self.adapter.get("base_model_name_or_path")):
            raise ValueError(f"The adapter {self.name!r} has no base_model_name_or_path.")
        options = {**self.options, "revision": self.adapter.get("revision"), "subfolder": ""}
        try:
            return HubFiles(name, options)
        except ValueError as error:
            raise cannot_load(f"the base model of the adapter {self.name!r}", error) from error

    def label(self) -> str:
        """Returns a hub id as it is, and a folder's name with a digest of its weights."""
        if not os.path.isdir(self.name):
            return self.name
        folder = Path(self._folder()).resolve()
        return f"{folder.name} {sampled_digest(weight_files(folder))}"

    def read_config(self, *, trust_remote_code: bool, **overrides: Any) -> PreTrainedConfig:
        try:
            loaded = self._config_and_unused(trust_remote_code=trust_remote_code, **overrides)
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise ValueError(
                    f"{self.name!r} comes with code of its own, which runs only if you pass "
                    "trust_remote_code=True."
                ) from error
            raise cannot_load(f"the config of {self.name!r}", error) from error
        config, unused = loaded
        if unknown := sorted(unused.keys() & overrides.keys()):
            raise ValueError(
                f"{unknown[0]} is neither an option of from_pretrained that backtrail passes on "
                f"nor a setting of {type(config).__name__}."
            )
        return config

    def _config_and_unused(self, **options: Any) -> Any:
        return AutoConfig.from_pretrained(
            self.name, return_unused_kwargs=True, **self.options, **options
        )

    def lost_settings(self, config: PreTrainedConfig) -> dict[str, Any]:
        """Returns the settings in the files that transformers has left out of `config`."""
        return {}

    def read_generation(self, config: PreTrainedConfig) -> GenerationConfig | None:
        return read_generation_config(self.name, config, **self.options)

    def read_tokenizer(
        self,
        config: PreTrainedConfig,
        generation: GenerationConfig | None,
        *,
        trust_remote_code: bool,
    ) -> HFTokenizer:
        return read_tokenizer(
            self.name, config, generation, trust_remote_code=trust_remote_code, **self.options
        )

    def load_model(
        self, auto: Any, config: PreTrainedConfig, packing: torch.dtype | None, **options: Any
    ) -> Any:
        """Calls `from_pretrained`. With `packing`, the large matrices stay as small as they can."""
        with loading_narrow(packing) if packing else nullcontext():
            return auto.from_pretrained(self.name, **self.options | options)

    def _folder(self) -> str:
        subfolder = self.options.get("subfolder")
        return os.path.join(self.name, subfolder) if subfolder else self.name

    def _not_found(self) -> ValueError:
        revision = self.options.get("revision")
        return ValueError(
            f"Cannot find the model {self.name!r}{f' at revision {revision!r}' if revision else ''}"
            ": it is neither a folder nor a Hugging Face model within reach. Check the name, the "
            "network and, for a gated model, `token` or `hf auth login`."
        )
