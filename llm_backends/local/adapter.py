"""Reads what a saved PEFT adapter needs of its base model, and puts it on one."""

import warnings
from typing import Any

from peft import PeftModel
from peft.utils.constants import EMBEDDING_LAYER_NAMES
from peft.utils.save_and_load import load_peft_weights

from ..common.lazy import naming_the_cause
from .hub_files import HubFiles
from .models import without_peft_wrapper


class Adapter:
    """An adapter that is saved apart from its base model."""

    def __init__(self, files: HubFiles) -> None:
        self._name = files.name
        self._options = {key: value for key, value in files.options.items() if value}
        if not (files.find("adapter_model.safetensors") or files.find("adapter_model.bin")):
            raise ValueError(f"The adapter {self._name!r} has no adapter_model.safetensors.")
        with naming_the_cause(f"the adapter {self._name!r}"):
            weights = load_peft_weights(self._name, device="cpu", **self._options)
        tables = tuple(
            f".{name}{inner}.weight"
            for name in EMBEDDING_LAYER_NAMES
            for inner in ("", ".base_layer", ".token_adapter.base_layer")
        )
        self.vocab_size = next((len(w) for key, w in weights.items() if key.endswith(tables)), None)
        """The rows of any token table that it saved. Training may have added tokens."""
        self.was_trained_with_vision = any(".language_model." in key for key in weights)
        # Other weights would take the base's dtype, and PiSSA and its kin rewrite the base.
        start = files.adapter.get("init_lora_weights", True)
        self.is_exact_on_narrow_base = start in (True, False, "gaussian") and all(
            ".lora_" in key for key in weights
        )

    def put_on(self, model: Any) -> Any:
        if self.vocab_size not in (None, len(model.get_input_embeddings().weight)):
            model.resize_token_embeddings(self.vocab_size, mean_resizing=False)
        with warnings.catch_warnings():
            # PEFT only warns, and the base model would answer in the adapter's name.
            warnings.filterwarnings("error", ".*Found missing adapter keys")
            try:
                tuned = PeftModel.from_pretrained(model, self._name, **self._options)
            except UserWarning as misfit:
                raise ValueError(f"it does not fit its base model. {misfit!s:.200}") from None
        return without_peft_wrapper(tuned)
