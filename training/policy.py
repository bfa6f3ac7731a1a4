"""The model being trained, and the graph that decodes with its current weights."""

import os
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from peft.utils.save_and_load import load_peft_weights, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from transformers.utils.peft_utils import find_adapter_config_file

from ..graphs import create_recroll
from ..llm_backends import TransformersBackend
from ..llm_backends.lazy import naming_the_cause
from ..llm_backends.local.hardware import default_cache_bytes, pick_dtype
from .job import Job

C = TypeVar("C")

_LEAST_CACHE_BYTES = 2**26


class Policy:
    """A model with a LoRA adapter to train. One that has an adapter already trains it further."""

    def __init__(self, job: Job, processes: PartialState) -> None:
        self.training, self.processes = job.training, processes
        self._device = torch.device(processes.device or "cpu")
        self._dtype = pick_dtype(None, self._device)
        set_seed(job.training.seed)
        with naming_the_cause(f"the weights of {job.model!r}"):
            self.model, base = self._load(job.model)
        self.model.to(self._device)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(base)
        # Finished text would fill the default budget, and memory would grow with the rounds.
        size = max(_LEAST_CACHE_BYTES, self.model.get_memory_footprint())
        budget = min(size, default_cache_bytes(self._device))
        self._backend = TransformersBackend.from_model(
            self.model, self.tokenizer, cache_bytes=budget
        )
        # This makes the engine's twin, which shares the weights, before TRL patches the model.
        self._backend.model_identity()
        self.graph = create_recroll(self._backend, job.settings, verifier=job.verifier)

    def forget_cache(self) -> None:
        """Drops the engine's keys and values, which a change of weights makes stale."""
        self._backend.clear_cache()

    def load_adapter(self, folder: Path) -> None:
        set_peft_model_state_dict(self.model, load_peft_weights(str(folder), device="cpu"))
        self.forget_cache()

    def save_adapter(self, folder: Path) -> None:
        if self.processes.is_main_process:
            self.model.save_pretrained(str(folder), save_embedding_layers=False)
        self.processes.wait_for_everyone()

    def config(self, kind: type[C], folder: Path, *, progress: bool, **of_stage: Any) -> C:
        """Makes one of TRL's configs, from what the stages share and the user's own options."""
        is_cpu = self._device.type == "cpu"
        shared = {
            "output_dir": str(folder),
            "use_cpu": is_cpu,
            "bf16": self._dtype == torch.bfloat16,
            "activation_checkpointing": not is_cpu,
            "dataloader_pin_memory": False,
            "ddp_find_unused_parameters": False,
            "save_steps": self.training.save_steps,
            "save_total_limit": 2,  # a kill may leave the newest half written
            "logging_steps": 1,
            "report_to": "none",
            "disable_tqdm": not progress,
            "seed": self.training.seed,
        }
        options: Any = shared | of_stage | self.training.trainer_options
        return kind(**options)

    def _load(self, name: str) -> tuple[Any, str]:
        is_adapter = find_adapter_config_file(name) is not None
        base = str(PeftConfig.from_pretrained(name).base_model_name_or_path) if is_adapter else name
        base = os.path.abspath(base) if os.path.isdir(base) else base  # the adapter will name it
        model = AutoModelForCausalLM.from_pretrained(base, dtype=self._dtype)
        if is_adapter:
            return PeftModel.from_pretrained(model, name, is_trainable=True), base
        rank = self.training.rank
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
        )
        return get_peft_model(model, lora), base
