"""Loads a model, and any PEFT adapter on it, from a folder or a hub."""

from typing import Any

import torch
from transformers.utils import GENERATION_CONFIG_NAME
from transformers.utils.import_utils import is_peft_available

from ..common.identity import digest_of, with_details
from ..common.lazy import WEIGHTS_LOCK, naming_the_cause
from .cpu.linear import half_stored_kernel, int8_kernel, works
from .cpu.weights import adopt_weights
from .engine.loop import Runner, RunnerOptions
from .gguf_models.names import files_of
from .hardware import pick_device, pick_dtype
from .hub_files import HUB_OPTIONS
from .models import auto_class, check_causal, has_inexact_state
from .runners.choice import runner_for

# Options of `from_pretrained` that do not change the model's outputs.
_NEUTRAL_OPTIONS = {
    *("device_map", "max_memory", "offload_buffers", "offload_folder"),
    *("attn_implementation", "experts_implementation", "use_kernels", "code_revision"),
    *("disable_mmap", "low_cpu_mem_usage", "use_safetensors"),
}
_WEIGHT_OPTIONS = {"quantization_config", "variant"}


class Checkpoint:
    """A model to load. Its small files are read at once, to refuse bad input early."""

    def __init__(
        self,
        name: str,
        device: str | torch.device | None,
        dtype: str | torch.dtype | None,
        options: dict[str, Any],
    ) -> None:
        self.name = name
        options = dict(options)
        self._trust = options.pop("trust_remote_code", False) is True
        self._device = pick_device(device)
        dtype = options.pop("torch_dtype", None) or dtype
        hub = {key: options.pop(key) for key in HUB_OPTIONS & {*options}}
        hub = {key: value for key, value in hub.items() if value is not None}
        self._files = files_of(name, options.pop("gguf_file", None), hub)
        self._base = self._files if self._files.holds_model else self._files.base()
        overrides = options.keys() - _NEUTRAL_OPTIONS - _WEIGHT_OPTIONS
        self._config = self._base.read_config(
            trust_remote_code=self._trust, **{key: options[key] for key in overrides}
        )
        lost = {} if "rope_parameters" in options else self._base.lost_settings(self._config)
        self._config.update(lost)
        self._options = options = lost | options
        self._changes = {key: options[key] for key in sorted(options.keys() - _NEUTRAL_OPTIONS)}
        check_causal(name, self._config)
        if self._files.adapter and not is_peft_available():
            raise ValueError(f"{name!r} has a PEFT adapter, which needs `pip install peft`.")
        self._adapter = None
        if self._base is not self._files:
            from .adapter import Adapter

            self._adapter = Adapter(self._files)
            if self._adapter.vocab_size:
                self._config.get_text_config().vocab_size = self._adapter.vocab_size
        self._dtype = pick_dtype(self._config.dtype if dtype == "auto" else dtype, self._device)
        self._packs = self._will_pack()
        vocabulary = self._files if self._files.find("tokenizer_config.json") else self._base
        # An adapter is often saved with a tokenizer, and without its base's end tokens.
        ends = self._files if self._files.find(GENERATION_CONFIG_NAME) else self._base
        with naming_the_cause(f"the generation config of {ends.name!r}"):
            generation = ends.read_generation(self._config)
        self.tokenizer = vocabulary.read_tokenizer(
            self._config, generation, trust_remote_code=self._trust
        )

    def identity(self) -> str:
        files, base = self._files, self._base
        return with_details(
            f"{files.label()} {str(self._dtype).removeprefix('torch.')}",
            revision=files.commit,
            adapter=files.adapter and digest_of(files.adapter),
            base=base is not files and (base.commit or base.label()),
            subfolder=files.commit and files.options.get("subfolder"),
            options=self._changes and digest_of(self._changes),
        )

    def has_inexact_state(self) -> bool:
        return has_inexact_state(self._config, self._dtype, self._device)

    def load_runner(self, options: RunnerOptions) -> Runner:
        with WEIGHTS_LOCK, naming_the_cause(f"the weights of {self.name!r}"):
            model = self._load_base()
            if self._adapter:
                model = self._adapter.put_on(model)
            if "device_map" not in self._options:
                model.to(self._device)
            if self._packs:
                adopt_weights(model)
            packing = self._dtype if self._packs else None
            return runner_for(model.eval(), options, owns_weights=True, packing=packing)

    def _will_pack(self) -> bool:
        """Tells whether the model computes in float32 around packed linear layers."""
        is_quantized = self._options.get("quantization_config") or getattr(
            self._config, "quantization_config", None
        )
        is_plain = not is_quantized and self._options.get("device_map") in (None, "cpu")
        kernel = {torch.int8: int8_kernel, torch.bfloat16: half_stored_kernel}.get(self._dtype)
        packs = self._device.type == "cpu" and is_plain and (not kernel or works(kernel))
        if self._dtype == torch.int8 and not packs:
            raise ValueError(
                'dtype="int8" needs an x86 CPU, no device_map, and weights that are not quantized '
                "already. On a GPU, give a quantization_config."
            )
        return packs and self._dtype != torch.float16

    def _load_base(self) -> Any:
        adapter = self._adapter
        auto = auto_class(
            self._config, with_vision=bool(adapter and adapter.was_trained_with_vision)
        )
        may_be_narrow = adapter.is_exact_on_narrow_base if adapter else not self._files.adapter
        model, report = self._base.load_model(
            auto,
            self._config,
            self._dtype if self._packs and may_be_narrow else None,
            dtype=torch.float32 if self._packs else self._dtype,
            trust_remote_code=self._trust,
            output_loading_info=True,
            **self._options,
        )
        if report["missing_keys"]:  # transformers has filled them with random numbers
            raise ValueError(f"{min(report['missing_keys'])} is missing.")
        return model
