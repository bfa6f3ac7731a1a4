"""Computes a Llama-style decoder layer in a third of the operations, on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ..attention.groups import Reach
from ..attention.interface import attending_by, current_pass
from ..attention.longrope import short_length_of
from ..attention.score_mod import Scoring
from .linear import StoredLinear

FAMILIES = frozenset(
    {"granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3", "smollm3"}
)

_PROBE_ROWS = 3


class FusedLayer(nn.Module):
    """A decoder layer with its projections joined, which computes what the stock one does."""

    def __init__(self, layer: Any, scoring: Scoring) -> None:
        super().__init__()
        attention = layer.self_attn
        self.share = getattr(layer, "residual_multiplier", 1.0)
        self.scoring = scoring
        self.head_size = size = attention.head_dim
        self._heads = attention.q_proj.out_features // size
        self._key_heads = attention.k_proj.out_features // size
        self.rotates = getattr(attention, "use_rope", True)
        self._sine_signs = torch.tensor([-1.0, 1.0]).repeat_interleave(size // 2)
        self.first_norm = Norm(layer.input_layernorm)
        self.second_norm = Norm(layer.post_attention_layernorm)
        self.head_norm = None
        if hasattr(attention, "q_norm"):
            per_head = [attention.q_norm] * self._heads + [attention.k_norm] * self._key_heads
            self.head_norm = Norm(*per_head)
        self.qkv = StoredLinear.joining(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = StoredLinear.joining(attention.o_proj)
        if mlp := getattr(layer, "shared_mlp", None):
            self.gate_up = StoredLinear.joining(mlp.input_linear)
            self.down = StoredLinear.joining(mlp.output_linear)
        else:
            self.gate_up = StoredLinear.joining(layer.mlp.gate_proj, layer.mlp.up_proj)
            self.down = StoredLinear.joining(layer.mlp.down_proj)

    def forward(
        self,
        hidden: Tensor,
        *,
        position_embeddings: Any,
        attention_mask: Reach | None = None,
        **_: object,
    ) -> Tensor:
        rows, heads, size = hidden.shape[1], self._heads, self.head_size
        qkv = self.qkv(self.first_norm(hidden)).view(rows, -1, size)
        qk = qkv[:, : heads + self._key_heads]
        if self.head_norm:
            qk.copy_(self.head_norm(qk))
        if self.rotates and position_embeddings:
            cos, sin = (part.view(rows, 1, size) for part in position_embeddings)
            swapped = qk.roll(size // 2, -1)
            qk.mul_(cos).addcmul_(swapped, sin * self._sine_signs)
        pairs = qkv[:, heads:].view(rows, 2, -1, size)
        mixed = current_pass.get().attend(qkv[:, :heads], pairs, attention_mask, self.scoring)
        hidden = hidden.add(self.out(mixed.view(1, rows, -1)), alpha=self.share)
        gate, up = self.gate_up(self.second_norm(hidden)).chunk(2, -1)
        return hidden.add_(self.down(silu(gate).mul_(up)), alpha=self.share)


class Norm:
    """RMS normalisation, with one stock module's weights or one for each head."""

    def __init__(self, *norms: Any) -> None:
        self.weight = torch.stack([norm.weight.detach() for norm in norms])
        self.epsilon = torch.tensor(norms[0].variance_epsilon)
        self._share = 1 / self.weight.shape[1]

    def __call__(self, inputs: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(inputs, dim=-1, keepdim=True)
        factor = torch.addcmul(self.epsilon, length, length, value=self._share).rsqrt_()
        return (inputs * factor).mul_(self.weight)


class _Probe:
    """Stands in for a `TreePass`, and notes how it is called."""

    def __init__(self) -> None:
        self.scoring = Scoring(1.0)
        self.seen: list[Tensor] = []

    def attend(self, query: Tensor, pairs: Tensor, reach: None, scoring: Scoring) -> Tensor:
        self.scoring = scoring
        self.seen += [query, pairs]
        return query.contiguous()


@torch.no_grad()
def fuse_layers(model: Any) -> None:
    """Replaces in place each layer that is shown to compute the same when fused."""
    if model.config.model_type not in FAMILIES or short_length_of(model.config):
        return
    hidden, angles = probe_inputs(model)

    def probe(layer: nn.Module) -> _Probe:
        calls = _Probe()
        with attending_by(calls):
            calls.seen.append(layer(hidden, position_embeddings=angles, attention_mask=None))
        return calls

    for index in range(len(model.model.layers)):
        if not getattr(model.model.layers[index], "self_attn", None):  # a recurrent layer
            continue
        try:
            stock = probe(model.model.layers[index])
            fused = FusedLayer(model.model.layers[index], stock.scoring)
            pairs = list(zip(probe(fused).seen, stock.seen, strict=True))
        except (AttributeError, RuntimeError, TypeError, ValueError):
            return
        if all((ours - theirs).norm() <= 1e-4 * theirs.norm() for ours, theirs in pairs):
            model.model.layers[index] = fused


def probe_inputs(model: Any) -> tuple[Tensor, Any]:
    """Returns a few random hidden states, and their positions' angles if the model has any."""
    noise, rotary = torch.Generator().manual_seed(0), model.model.rotary_emb
    hidden = torch.randn(1, _PROBE_ROWS, model.config.hidden_size, generator=noise)
    return hidden, rotary and rotary(hidden, torch.arange(1, _PROBE_ROWS + 1)[None])
