"""The backend for local models. torch and transformers are imported on first use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from .common.lazy import Lazy
from .common.openmp import dismiss_idle_workers
from .common.secret import Secret, without_secrets
from .common.threaded import Deliver, ThreadedBackend
from .common.training_record import read_record
from .local.engine.job import Job
from .local.engine.loop import Engine, Runner, RunnerOptions
from .protocol import Request

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from .local.borrowed import BorrowedModel
    from .local.checkpoint import Checkpoint
    from .templates.tokenizer import HFTokenizer

    ModelSource = Checkpoint | BorrowedModel

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


class TransformersBackend(ThreadedBackend):
    """A local causal model whose concurrent requests share forward passes and prefixes.

    `model` is the Hugging Face id or folder of a model or of a PEFT adapter, a GGUF file,
    `owner/repository:Q4_K_M`, or the name of a model that Ollama has installed. It is loaded on
    first use. `device` defaults to CUDA, MPS or the CPU, and `dtype` to 16 bits on a GPU and
    float32 on the CPU, where "int8" is the fastest. `cache_bytes` is the budget for keys and
    values: by default half the free CUDA memory, or else 2 GiB. `cuda_graphs` replays small passes
    as CUDA graphs, which can halve the time. `revision`, `token` and any other `options` are those
    of transformers' `from_pretrained`.
    """

    _folder: str | None = None

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        cache_bytes: int | None = None,
        cuda_graphs: bool = False,
        revision: str | None = None,
        token: str | bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(
                f"model must be a Hugging Face id or a folder, not {type(model).__name__}. "
                "For a loaded model, use TransformersBackend.from_model(model, tokenizer)."
            )
        name = os.path.expanduser(model)
        options |= {"revision": revision, "token": token}
        guarded = Secret(options, without_secrets(options))
        source = Lazy(partial(_open_checkpoint, name, device, dtype, guarded))
        self._set_up(name, source, RunnerOptions(cache_bytes, cuda_graphs))
        self._folder = os.path.join(name, options.get("subfolder") or "")

    @classmethod
    def from_model(
        cls,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        cache_bytes: int | None = None,
        cuda_graphs: bool = False,
    ) -> Self:
        """Borrows a loaded model, neither copying its weights nor changing it."""
        source = Lazy(partial(_borrow, model, tokenizer))
        backend = cls.__new__(cls)
        backend._set_up(source().name, source, RunnerOptions(cache_bytes, cuda_graphs))
        return backend

    @classmethod
    def from_langchain(cls, chat_or_pipeline: object, *, cache_bytes: int | None = None) -> Self:
        """Borrows the model of a `ChatHuggingFace` or a `HuggingFacePipeline`."""
        llm = getattr(chat_or_pipeline, "llm", chat_or_pipeline)
        pipeline = getattr(llm, "pipeline", None)
        model, tokenizer = getattr(pipeline, "model", None), getattr(pipeline, "tokenizer", None)
        if model is None or tokenizer is None:
            raise TypeError(
                f"{type(llm).__name__} has no local model and tokenizer to borrow. Give a "
                "HuggingFacePipeline or a ChatHuggingFace over one, or use ServerBackend."
            )
        return cls.from_model(model, tokenizer, cache_bytes=cache_bytes)

    def _set_up(self, name: str, source: Lazy[ModelSource], options: RunnerOptions) -> None:
        self._name = name
        self._source = source
        self._engine = Engine(partial(_load_runner, source, options))

    def __repr__(self) -> str:
        return f"TransformersBackend({self._name!r})"

    def load_tokenizer(self) -> HFTokenizer:
        return self._source().tokenizer

    def model_identity(self) -> str:
        return self._source().identity()

    def clear_cache(self) -> None:
        """Frees the cached keys and values before the next step. Running requests go on."""
        self._engine.clear_cache()

    def _has_inexact_state(self) -> bool:
        return self._source().has_inexact_state()

    def _trained_settings(self) -> dict[str, Any]:
        record = self._folder and read_record(self._folder)
        return record["settings"] if record else {}

    def _running(
        self, request: Request, deliver: Deliver, scored: Sequence[int] = ()
    ) -> AbstractContextManager[None]:
        end_ids = frozenset[int]() if scored else self.load_tokenizer().end_ids
        job = Job(request, end_ids, deliver, self._constraint(request), scored)
        dismiss_idle_workers()
        return self._engine.running(job)


# These are not closures, so that a backend can be pickled.
def _open_checkpoint(
    name: str,
    device: str | torch.device | None,
    dtype: str | torch.dtype | None,
    options: Secret[dict[str, Any]],
) -> ModelSource:
    from .local.checkpoint import Checkpoint

    with options.explaining(ValueError, "HF_TOKEN for a private model"):
        checkpoint = Checkpoint(name, device, dtype, options.value)
    dismiss_idle_workers()
    return checkpoint


def _borrow(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> ModelSource:
    from .local.borrowed import BorrowedModel

    return BorrowedModel(model, tokenizer)


def _load_runner(source: Lazy[ModelSource], options: RunnerOptions) -> Runner:
    return source().load_runner(options)
