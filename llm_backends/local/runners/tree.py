"""Runs all jobs in one forward pass, over a cache of shared prefixes. This is the fast path."""

import traceback
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from ..attention import tree_attention
from ..engine.job import Job
from ..engine.limits import Limits
from ..engine.scheduler import Plan, Scheduler
from ..hardware import is_out_of_memory
from .selection import Outcome, select

# Each family is tested against its own uncached forward pass. Others may mix tokens outside
# attention, or mask in ways that they do not pass to the attention function.
FAMILIES = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3_text",
        "glm4",
        "glm4_moe",
        "gpt2",
        "gpt_neox",
        "granite",
        "granitemoehybrid",
        "llama",
        "ministral",
        "ministral3",
        "mistral",
        "mixtral",
        "olmo2",
        "olmo3",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)
_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}

# Up to this many rows, a pass waits on memory and costs little more than one row does.
_CHEAP_ROWS = 8


def why_not_batched(model: PreTrainedModel) -> str | None:
    """Says what keeps a model off this path, if anything does."""
    config = model.config
    if not type(model).__module__.startswith("transformers.models."):
        return f"it is a {type(model).__name__}, and not one of transformers' own models"
    if others := set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS:
        return f"it has {' and '.join(sorted(others))} layers"
    if config.model_type not in FAMILIES:
        return f"batching is not tested for the family {config.model_type}"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "LongRoPE turns every position differently once the longest text passes a limit"
    if getattr(config, "use_bidirectional_attention", False):
        return "its attention is bidirectional"
    # Such a wrapper is bound to the original modules.
    if any("forward" in vars(module) for module in model.modules()):
        return "a layer's forward is wrapped, as device_map does"
    return None


class TreeRunner:
    """Runs a model that `prepare_model` has changed."""

    def __init__(self, model: PreTrainedModel, cache_bytes: int, *, guesses: bool) -> None:
        config = model.config
        heads = config.num_attention_heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        self._model = model
        self._no_slots = torch.empty(
            0, 2, key_heads, head_size, dtype=model.dtype, device=model.device
        )
        slot_bytes = config.num_hidden_layers * 2 * key_heads * head_size * model.dtype.itemsize
        self._limits = Limits(int(cache_bytes // slot_bytes))
        self._cheap_rows = _CHEAP_ROWS if guesses else 0
        self.clear()

    def clear(self) -> None:
        self._scheduler = Scheduler(self._limits.slots, self._cheap_rows)
        self._pools = [self._no_slots] * self._model.config.num_hidden_layers

    def release(self, job: Job) -> None:
        self._scheduler.release(job)
        tree = self._scheduler.tree
        if tree.size > tree.capacity and not tree.held:
            self.clear()

    def step(self, jobs: Sequence[Job]) -> list[Outcome]:
        tree = self._scheduler.tree
        tree.capacity = self._limits.slots
        plan = self._scheduler.plan(jobs, self._limits.rows)
        try:
            outcomes = self._run(plan)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            traceback.clear_frames(error.__traceback__)
            can_retry = self._limits.shrink(len(plan.tokens), tree.size)
            self.clear()
            return [] if can_retry else [(jobs[0], error)]
        if outcomes:  # prefilling what was lost is no progress
            self._limits.note_success()
        return outcomes

    @torch.inference_mode()
    def _run(self, plan: Plan) -> list[Outcome]:
        self._grow_pools(self._scheduler.tree.size)
        device = self._no_slots.device
        # A pass that only prefills has no use for logits, but the model must return one row.
        rows = [row for rows in plan.logit_rows.values() for row in rows] or [0]
        logits = self._model(
            input_ids=torch.tensor([plan.tokens], device=device),
            position_ids=torch.tensor([plan.positions], device=device),
            logits_to_keep=torch.tensor(rows, device=device),
            use_cache=False,
            tree_pass=tree_attention.TreePass(plan, self._pools),
        ).logits[0]
        return select({job: plan.guesses.get(job, []) for job in plan.logit_rows}, logits)

    def _grow_pools(self, needed: int) -> None:
        size = len(self._pools[0])
        if needed <= size:
            return
        capacity = self._limits.slots
        grown = min(2 * needed, capacity) if needed <= capacity else needed + 256
        # Layer by layer, so that the old and the new cache never both exist whole.
        for layer, old in enumerate(self._pools):
            self._pools[layer] = old.new_empty(grown, *old.shape[1:])
            self._pools[layer][:size] = old
