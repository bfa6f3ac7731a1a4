"""The fast path: all jobs in one forward pass, over a cache of shared prefixes."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from ..protocol import Token
from . import tree_attention
from .job import Job
from .scheduler import Scheduler
from .selection import Selector

# Each family is tested against its own uncached forward pass. Others may mix tokens outside
# attention, or mask in ways that they do not pass to the attention function.
FAMILIES = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo2",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)


def can_serve(model: PreTrainedModel) -> bool:
    config = model.config
    return (
        config.model_type in FAMILIES
        and type(model).__module__.startswith("transformers.models.")
        # LongRoPE turns every position differently once the longest in the pass is past a limit.
        and (getattr(config, "rope_parameters", None) or {}).get("rope_type") != "longrope"
        and not getattr(config, "use_bidirectional_attention", False)
        # A wrapped `forward`, as with `device_map`, is bound to the original modules.
        and not any("forward" in vars(module) for module in model.modules())
    )


class TreeRunner:
    """Switches the attention of `model`, which must not be the user's own object."""

    def __init__(self, model: PreTrainedModel, cache_bytes: int) -> None:
        config = model.config
        config._attn_implementation = tree_attention.NAME
        heads = config.num_attention_heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        self._model = model
        self._no_slots = torch.empty(
            0, 2, key_heads, head_size, dtype=model.dtype, device=model.device
        )
        slot_bytes = config.num_hidden_layers * 2 * key_heads * head_size * model.dtype.itemsize
        self._capacity = int(cache_bytes // slot_bytes)
        self._selector = Selector()
        self.clear()

    def clear(self) -> None:
        self._scheduler = Scheduler(self._capacity)
        self._pools = [self._no_slots] * self._model.config.num_hidden_layers

    def release(self, job: Job) -> None:
        self._scheduler.release(job)
        tree = self._scheduler.tree
        if tree.size > self._capacity and not tree.held:
            self.clear()

    @torch.inference_mode()
    def step(self, jobs: Sequence[Job]) -> list[tuple[Job, Token | Exception]]:
        plan = self._scheduler.plan(jobs)
        self._grow_pools(self._scheduler.tree.size)
        device = self._no_slots.device
        # A pass that only prefills has no use for logits, but the model must return one row.
        logit_rows = list(plan.logit_rows.values()) or [0]
        logits = self._model(
            input_ids=torch.tensor([plan.tokens], device=device),
            position_ids=torch.tensor([plan.positions], device=device),
            logits_to_keep=torch.tensor(logit_rows, device=device),
            use_cache=False,
            tree_pass=tree_attention.TreePass(plan, self._pools),
        ).logits[0]
        return self._selector.select(list(plan.logit_rows), logits)

    def _grow_pools(self, needed: int) -> None:
        size = len(self._pools[0])
        if needed <= size:
            return
        grown = min(2 * needed, self._capacity) if needed <= self._capacity else needed + 256
        # Layer by layer, so that the old and the new cache never both exist whole.
        for layer, old in enumerate(self._pools):
            self._pools[layer] = old.new_empty(grown, *old.shape[1:])
            self._pools[layer][:size] = old
