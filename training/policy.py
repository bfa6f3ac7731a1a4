"""The model being trained, and the graph that decodes with its current weights."""

import shutil
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from peft.utils.save_and_load import load_peft_weights, set_peft_model_state_dict

from ..llm_backends import TransformersBackend
from ..llm_backends.common.lazy import naming_the_cause
from ..llm_backends.common.secret import without_secrets
from ..llm_backends.local.hardware import default_cache_bytes, pick_dtype
from ..nodes.runtime.files import replacing
from .base_job import BaseJob
from .base_model import load_to_train
from .trainer_loop import saving_weights

C = TypeVar("C")

_LEAST_CACHE_BYTES = 2**26


class Policy:
    """A model with a LoRA adapter to train. One that has an adapter already trains it further."""

    def __init__(self, job: BaseJob, processes: PartialState, begun_in: Path | None = None) -> None:
        self.training, self.processes = job.training, processes
        self._device = torch.device(processes.device or "cpu")
        self._dtype = pick_dtype(None, self._device)
        with naming_the_cause(f"the weights of {job.model!r}"):
            self.model, self.tokenizer = load_to_train(
                job.model, self._dtype, job.training, begun_in
            )
        self.model.to(self._device)
        self._untrained = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in self.model.named_parameters()
            if weight.requires_grad
        }
        # Finished text would fill the default budget, and memory would grow with the rounds.
        size = max(_LEAST_CACHE_BYTES, self.model.get_memory_footprint())
        budget = min(size, default_cache_bytes(self._device))
        self._backend = TransformersBackend.from_model(
            self.model, self.tokenizer, cache_bytes=budget
        )
        # This makes the engine's twin, which shares the weights, before TRL patches the model.
        self._backend.model_identity()
        self.graph = job.graph_on(self._backend)

    def forget_cache(self) -> None:
        """Drops the engine's keys and values, which a change of weights makes stale."""
        self._backend.clear_cache()

    def load_adapter(self, folder: Path) -> None:
        with naming_the_cause(f"the adapter in {folder}"):
            set_peft_model_state_dict(self.model, load_peft_weights(str(folder), device="cpu"))
        self.forget_cache()

    def save_adapter(self, folder: Path, *, untrained: bool = False) -> None:
        """Writes the adapter as it is now, or as it was before any training."""
        if self.processes.is_main_process:
            with saving_weights(folder), replacing(folder / "adapter_config.json") as draft:
                if (card := folder / "README.md").exists():  # PEFT adds to what the user wrote
                    shutil.copy(card, draft.parent)
                self.model.save_pretrained(
                    str(draft.parent),
                    save_embedding_layers=False,
                    state_dict=dict(self._untrained) if untrained else None,
                )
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
        options: Any = shared | of_stage | without_secrets(self.training.trainer_options)
        if isinstance(token := self.training.trainer_options.get("hub_token"), str):
            options["hub_token"] = _HubToken(token)
        return kind(**options)


class _HubToken(str):
    """A token that is saved as None, since the trainer pickles its config into each checkpoint."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> str:
        return self
