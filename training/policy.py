"""The model being trained, with its LoRA adapter, and a graph on its current weights."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from peft import LoraConfig, PeftModel, get_peft_model
from peft.utils.save_and_load import load_peft_weights, set_peft_model_state_dict
from transformers import PreTrainedModel, set_seed

from ..experiments import Results, Task, evaluate
from ..graphs import ReasoningGraph
from ..llm_backends import Backend, TransformersBackend
from ..llm_backends.common.lazy import naming_the_cause
from ..llm_backends.common.secret import without_secrets
from ..llm_backends.local.adapter import Adapter
from ..llm_backends.local.hardware import default_cache_bytes, pick_dtype
from ..llm_backends.local.hub_files import HubFiles
from ..llm_backends.local.models import auto_class, twin_of
from ..llm_backends.templates.tokenizer_files import stock_tokenizer
from ..nodes.runtime.files import replacing
from .settings import TrainingSettings
from .trainer import saving_weights

C = TypeVar("C")

_MIN_CACHE_BYTES = 2**26


class Policy:
    """A model with a LoRA adapter to train. One that has an adapter already trains it further."""

    def __init__(
        self,
        model: str,
        training: TrainingSettings,
        graph_on: Callable[[Backend], ReasoningGraph[Any]],
        folder: Path,
        *,
        progress: bool,
    ) -> None:
        self.processes = PartialState(cpu=not torch.accelerator.is_available())
        self.training, self.progress = training, progress and self.processes.is_main_process
        self._device = torch.device(self.processes.device or "cpu")
        self._dtype = pick_dtype(None, self._device)
        with naming_the_cause(f"the weights of {model!r}"):
            self.model, self.tokenizer = _load(model, self._dtype, training, folder)
        self.model.to(self._device)
        self._untrained = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in self.model.named_parameters()
            if weight.requires_grad
        }
        # A small KV cache: finished rollouts would fill the default, which training needs.
        size = max(_MIN_CACHE_BYTES, self.model.get_memory_footprint())
        budget = min(size, default_cache_bytes(self._device))
        self._backend = TransformersBackend.from_model(
            self.model, self.tokenizer, cache_bytes=budget
        )
        # This makes the engine's twin, which shares the weights, before TRL patches the model.
        self._backend.model_identity()
        self.graph = graph_on(self._backend)

    def clear_cache(self) -> None:
        """Drops the engine's keys and values, which a change of weights makes stale."""
        self._backend.clear_cache()

    def load_adapter(self, folder: Path) -> None:
        with naming_the_cause(f"the adapter in {folder}"):
            set_peft_model_state_dict(self.model, load_peft_weights(str(folder), device="cpu"))
        self.clear_cache()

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

    def evaluate_share(
        self, graphs: dict[str, ReasoningGraph[Any]], task: Task, **options: Any
    ) -> Results | None:
        """Runs this process's share of the questions. Returns None if it has none."""
        index, count = self.processes.process_index, min(self.processes.num_processes, len(task))
        if index >= count:
            return None
        return evaluate(graphs, task, shard=(index + 1, count), progress=self.progress, **options)

    def config(self, kind: type[C], folder: Path, **of_stage: Any) -> C:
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
            "disable_tqdm": not self.progress,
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


def _load(
    name: str, dtype: torch.dtype, training: TrainingSettings, begun_in: Path
) -> tuple[Any, Any]:
    """Returns the model with its own adapter or a new one to train, and its tokenizer.

    A new adapter goes on the same layers as any that was saved under `begun_in`.
    """
    files = HubFiles(name, {})
    base = files.base() if files.adapter else files
    source = os.path.abspath(base.name) if os.path.isdir(base.name) else base.name  # it is saved
    with_vision = bool(files.adapter) and Adapter(files).was_trained_with_vision
    auto = auto_class(base.read_config(trust_remote_code=False), with_vision=with_vision)
    set_seed(training.seed)
    model = auto.from_pretrained(source, dtype=dtype, **base.options)
    if model.base_model is model and hasattr(model, "model"):
        model.base_model_prefix = "model"  # TRL finds the layers by it, and Llama 4's is wrong
    tokenizer = stock_tokenizer(source, **base.options)
    if files.adapter:
        return PeftModel.from_pretrained(model, name, is_trainable=True, **files.options), tokenizer
    with torch.random.fork_rng(devices=[]):
        left_out = _left_out(model, begun_in)
    return get_peft_model(model, _lora(training.rank, "all-linear", left_out)), tokenizer


def _lora(rank: int, layers: str, left_out: str | None) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules=layers,
        exclude_modules=left_out,
    )


def _left_out(model: PreTrainedModel, begun_in: Path) -> str | None:
    """Returns a pattern for the layers that are outside the language model or unfit for LoRA."""
    # A saved optimiser fits only its own layers, which an earlier release may have chosen.
    for saved in sorted(begun_in.glob("**/adapter_config.json")):
        with suppress(AttributeError, ValueError):  # it is damaged
            return json.loads(saved.read_bytes()).get("exclude_modules")
    inside, head = _language_model_prefix(model), model.get_output_embeddings()
    patterns = [f"(?!{re.escape(inside)}).*"] if inside else []
    linear = {  # one of each kind
        rf".*\.{re.escape(name.rpartition('.')[2])}": layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer is not head and name.startswith(inside)
    }
    if not getattr(model, "is_quantized", False):  # those layers may run only on a GPU
        patterns += [kind for kind, layer in linear.items() if not _acts_as_linear(layer)]
    if not _accepts(model, "all-linear", "|".join(patterns) or None):
        patterns += [kind for kind in linear if not _accepts(model, kind, None)]
    return "|".join(patterns) or None


def _language_model_prefix(model: PreTrainedModel) -> str:
    """Finds the innermost model that holds the token embeddings, if there are others beside it."""
    if model.config.get_text_config() is model.config:
        return ""
    embeddings = model.get_input_embeddings()
    holders = [
        name
        for name, inner in model.named_modules()
        if isinstance(inner, PreTrainedModel) and embeddings in inner.modules()
    ]
    return holders[-1] and f"{holders[-1]}."


@torch.no_grad()
def _acts_as_linear(layer: torch.nn.Linear) -> bool:
    """Tells whether LoRA can add to a layer's output. A router's, for one, may be a tuple."""
    if type(layer).forward is torch.nn.Linear.forward:
        return True
    try:
        return layer(layer.weight.new_zeros(1, layer.in_features)).shape == (1, layer.out_features)
    except (AttributeError, IndexError, RuntimeError, TypeError):
        return False


def _accepts(model: PreTrainedModel, layers: str, left_out: str | None) -> bool:
    try:
        get_peft_model(twin_of(model), _lora(1, layers, left_out))
    except ValueError:
        return False
    return True
