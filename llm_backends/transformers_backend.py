"""The local backend's public face. torch and transformers are imported on first use."""

from __future__ import annotations

import asyncio
import os
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Self

from .lazy import Lazy
from .local.engine import Engine
from .local.job import Job, Message
from .protocol import Request, Token, Tokenizer, check_request

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from .local.sources import ModelSource

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class TransformersBackend:
    """A local causal model whose concurrent requests share forward passes and prefixes.

    `model` is a Hugging Face id or a folder, loaded on first use. `device` defaults to CUDA, MPS
    or the CPU, and `dtype` to 16 bits on a GPU and float32 on the CPU. `cache_bytes` is the
    budget for keys and values: by default half the free CUDA memory, or else 2 GiB.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(
                f"model must be a Hugging Face id or a folder, not {type(model).__name__}. "
                "For a loaded model, use TransformersBackend.from_model(model, tokenizer)."
            )
        name = os.path.expanduser(model)

        def open_checkpoint() -> ModelSource:
            from .local.sources import Checkpoint

            return Checkpoint(name, device, dtype)

        self._set_up(name, open_checkpoint, cache_bytes)

    @classmethod
    def from_model(
        cls,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        cache_bytes: int | None = None,
    ) -> Self:
        """Borrows a loaded model, neither copying its weights nor changing it."""
        from .local.sources import BorrowedModel

        source = BorrowedModel(model, tokenizer)
        backend = cls.__new__(cls)
        backend._set_up(source.name, lambda: source, cache_bytes)
        return backend

    def _set_up(
        self, name: str, open_source: Callable[[], ModelSource], cache_bytes: int | None
    ) -> None:
        if cache_bytes is not None and not cache_bytes >= 0:
            raise ValueError(f"cache_bytes must be 0 or more, not {cache_bytes!r}.")
        self._name = name
        self._source = source = Lazy(open_source)
        self._engine = Engine(lambda: source().load_runner(cache_bytes))

    def __repr__(self) -> str:
        return f"TransformersBackend({self._name!r})"

    def load_tokenizer(self) -> Tokenizer:
        return self._source().tokenizer

    def clear_cache(self) -> None:
        """Frees the cached keys and values before the next step. Running requests go on."""
        self._engine.clear_cache()

    def stream(self, request: Request) -> Generator[Token, None, None]:
        messages = queue.SimpleQueue[Message]()
        job = self._new_job(request, messages.put)
        with self._engine.running(job):
            while token := _unwrap(messages.get()):
                yield token

    async def astream(self, request: Request) -> AsyncGenerator[Token, None]:
        messages = asyncio.Queue[Message]()
        deliver = partial(asyncio.get_running_loop().call_soon_threadsafe, messages.put_nowait)
        job = await asyncio.to_thread(self._new_job, request, deliver)
        with self._engine.running(job):
            while token := _unwrap(await messages.get()):
                yield token

    def _new_job(self, request: Request, deliver: Callable[[Message], object]) -> Job:
        tokenizer = self.load_tokenizer()
        check_request(request, tokenizer)
        return Job(request, tokenizer.end_ids, deliver)


def _unwrap(message: Message) -> Token | None:
    if isinstance(message, Exception):
        raise message
    return message
