"""Has Granite divide its last hidden states, since dividing its logits makes a copy of them all."""

from typing import Any

from torch import Tensor
from transformers.modeling_outputs import CausalLMOutput

from .linear import NativeLinear, PackedLinear

_FAMILIES = frozenset({"granite", "granitemoehybrid"})


def divide_before_the_head(model: Any) -> None:
    """Replaces the `forward` of a packed model whose head is a bare product."""
    if model.config.model_type not in _FAMILIES:
        return
    body, head, divisor = model.model, model.lm_head, model.config.logits_scaling

    def forward(logits_to_keep: Tensor, **inputs: Any) -> CausalLMOutput:
        hidden = body(**inputs).last_hidden_state[:, logits_to_keep]
        return CausalLMOutput(logits=head(hidden / divisor))

    if isinstance(head, NativeLinear | PackedLinear) and head.bias is None:
        model.forward = forward
