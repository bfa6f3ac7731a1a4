"""Runs a model that the user has loaded, without changing it."""

import os

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..common.identity import digest_of_adapters, digest_of_weights, with_details
from ..common.lazy import Lazy
from ..templates.tokenizer import HFTokenizer
from .engine.loop import Runner, RunnerOptions
from .models import check_causal, has_inexact_state, twin_of, without_peft_wrapper
from .runners.choice import runner_for


class BorrowedModel:
    """A model that the user has loaded. Its adapters stay as they are set at its first use."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        if not (isinstance(model, torch.nn.Module) and hasattr(model, "config")):
            raise TypeError(f"model must be a transformers model, not {type(model).__name__}.")
        self.name = model.config.name_or_path or type(model).__name__
        check_causal(self.name, model.config)
        generation = getattr(model, "generation_config", None)
        if generation is None:
            raise ValueError(
                f"{type(model).__name__} has no language-model head. "
                "Load it with AutoModelForCausalLM."
            )
        self.tokenizer = HFTokenizer.borrowing(tokenizer, model.config, generation)
        self._model = inner = without_peft_wrapper(model)
        self._twin = Lazy(lambda: twin_of(inner).eval())

    def identity(self) -> str:
        return with_details(
            f"{os.path.basename(self.name)} #{digest_of_weights(self._model)}",
            adapter=digest_of_adapters(self._twin()),
        )

    def has_inexact_state(self) -> bool:
        return has_inexact_state(self._model.config, self._model.dtype, self._model.device)

    def load_runner(self, options: RunnerOptions) -> Runner:
        return runner_for(self._twin(), options, owns_weights=False)
