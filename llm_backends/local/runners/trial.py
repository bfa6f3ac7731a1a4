"""Finds out how a model can be run: from its layers, and by trials against its plain forward pass.

The trials run on copies that share its weights, so the model is unchanged and its hooks never fire.
"""

import textwrap
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...protocol import Request
from ..engine.job import Job
from ..hardware import is_out_of_memory
from ..models import twin_of
from .batched_model import BatchedModel
from .serial import SerialRunner

# Others, such as sparse attention's, may differ only on texts far longer than a trial's.
_KNOWN_LAYERS = {
    "chunked_attention",
    "conv",
    "full_attention",
    "hybrid",
    "hybrid_sliding",
    "linear_attention",
    "mlp",
    "moe",
    "sliding_attention",
    "attention",
}
# A text, a fork of it, and an unrelated one; then their lengths in each of two passes.
_TEXTS = [(0, 1, 2, 3, 4, 5, 6), (0, 1, 2, 7, 8, 9, 10), (11, 12, 13, 14, 15, 16, 17)]
_STAGES = [(5, 4, 2), (6, 7, 3)]
_SUPPRESSED = -1e4


class NotBatchedError(Exception):
    """Says what keeps a model off the fast path."""


@dataclass(frozen=True)
class CacheLayout:
    """What a model caches on the fast path, and how its recurrent layers must be run."""

    slot_bytes: int
    snapshot_bytes: int
    is_stepwise: bool


class Trial:
    """Tests how a model can be run. A test raises ValueError if the plain pass fails too."""

    def __init__(self, model: Any) -> None:
        self._model = model
        vocab_size = model.config.get_text_config().vocab_size
        self._texts = [[(vocab_size // 3 + 5 * n) % vocab_size for n in text] for text in _TEXTS]
        self._is_exact = model.dtype == torch.float32 and model.device.type == "cpu"
        # Such a wrapper is bound to the original modules, so a copy would still run those.
        self._is_wrapped = any("forward" in vars(module) for module in model.modules())

    def check_batching(self) -> CacheLayout:
        """Finds how the model takes the fast path, or raises `NotBatchedError`."""
        self._check_layers()
        expected = [self._plain[:, text, n - 1] for ends in _STAGES for text, n in enumerate(ends)]
        for is_stepwise in (False, True) if self._reads_its_states() else (True,):
            with _failing_as_not_batched():
                model = BatchedModel(self._twin(), is_stepwise=is_stepwise)
                scheduler = model.start_afresh(slots=64)
                stages = (list(map(_job, self._texts, lengths)) for lengths in _STAGES)
                found = [model.logits(scheduler.plan(jobs), scheduler) for jobs in stages]
            if self._agree(torch.cat(found), torch.stack(expected, 1)):
                return CacheLayout(
                    model.pools.row_bytes, model.recurrent.pools.row_bytes, is_stepwise
                )
        raise NotBatchedError("batched, its logits differ from its plain forward pass's")

    def has_sound_cache(self) -> bool:
        """Tells whether the model's own cache gives what its plain forward pass does."""
        if hasattr(self._model, "peft_type"):  # these rewrite their input, as prompt tuning does
            return False
        if self._is_wrapped:
            return True
        expected = self._plain[:, 0, 3:6]
        with suppress(NotBatchedError), _failing_as_not_batched():
            runner = SerialRunner(self._twin(), uses_cache=True)
            found = [runner.logits(self._texts[0][:length], []) for length in (4, 5, 6)]
            return self._agree(torch.cat(found), expected)
        return False

    def _reads_its_states(self) -> bool:
        """Tells whether a multi-token pass reads the saved states, by filling them with NaN.

        Comparing logits is not enough: in 16 bits, a forgotten state can pass for rounding.
        """
        for kind in ("recurrent", "conv"):
            with _failing_as_not_batched():
                model = BatchedModel(self._twin(), is_stepwise=False)
                if not model.recurrent.layers:
                    break
                scheduler = model.start_afresh(slots=64)
                model.logits(scheduler.plan([_job(self._texts[0], 3)]), scheduler)
                if model.recurrent.spoil(kind):
                    logits = model.logits(scheduler.plan([_job(self._texts[0], 5)]), scheduler)
                    if not logits.isnan().any():
                        return False
        return True

    def _check_layers(self) -> None:
        if hasattr(self._model, "peft_type"):
            raise NotBatchedError("its adapter works outside the layers")
        if self._is_wrapped:
            raise NotBatchedError("a layer's forward is wrapped, as device_map does")
        config = self._model.config.get_text_config()
        for kind in getattr(config, "layer_types", None) or ():
            if kind not in _KNOWN_LAYERS:
                raise NotBatchedError(f"it has {kind} layers")

    def _twin(self) -> Any:
        return twin_of(self._model, keeps_hooks=False)

    @cached_property
    @torch.inference_mode()
    def _plain(self) -> Tensor:
        """Returns the test texts' reference logits, as [passes, texts, tokens, vocabulary]."""
        eager = self._twin()
        eager.config._attn_implementation = "eager"  # the others may leave out a soft cap
        # In 16 bits it also rounds the scores, which some models' large keys make very coarse.
        twins = [eager] if self._is_exact else [eager, self._twin()]
        try:
            ids = torch.tensor(self._texts, device=eager.device)
            return torch.stack([t(input_ids=ids, use_cache=False).logits.float() for t in twins])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise ValueError(
                f"{type(eager).__name__} cannot continue a text from its token ids alone: {error}"
            ) from error

    def _agree(self, found: Tensor, expected: Tensor) -> bool:
        is_possible = expected > _SUPPRESSED
        # Against each row's spread, since a softmax ignores its level.
        differences = (found.float() - expected).where(is_possible, 0).std(-1)
        errors = differences / (expected.where(is_possible, 0).std(-1) + 1e-12)
        if self._is_exact:
            return bool(errors.max() <= 1e-4)
        return bool(errors.mean(-1).min() <= 0.1)  # rounding may send a row to other experts


@contextmanager
def _failing_as_not_batched() -> Generator[None]:
    try:
        with torch.inference_mode():
            yield
    except NotImplementedError as error:
        raise NotBatchedError(error) from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 100)
        raise NotBatchedError(f"its layers do not take packed rows ({cause})") from error


def _job(text: list[int], length: int) -> Job:
    return Job(Request(text[:length], max_new_tokens=1), frozenset(), lambda _: None)
