"""The backend for inference servers. It loads and contacts nothing until first used."""

from __future__ import annotations

import asyncio
import math
import os
import threading
from collections.abc import Generator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydantic import SecretStr

from .common.identity import with_details
from .common.lazy import Lazy
from .common.secret import Secret
from .common.threaded import Deliver, ThreadedBackend
from .protocol import Request

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from .server.decoder import Server
    from .templates.tokenizer import HFTokenizer

# Each holds a socket, and a process may have as few as 256 files open.
_MAX_IN_FLIGHT = 200
_KEY_VARIABLE = "BACKTRAIL_API_KEY"


class ServerBackend(ThreadedBackend):
    """A model on vLLM, SGLang or llama.cpp's server.

    `tokenizer` is the model's own: a Hugging Face id, a folder or a loaded one. It defaults to the
    name that the server gives. `model` chooses among several on one server. `timeout` is the
    longest wait for the next token, in seconds, and a transient error gets `retries` more tries.
    `score` takes one request on vLLM and SGLang, and one or more for each token on llama.cpp.
    """

    def __init__(
        self,
        base_url: str,
        *,
        tokenizer: str | os.PathLike[str] | PreTrainedTokenizerBase | None = None,
        model: str | None = None,
        api_key: str | SecretStr | None = None,
        timeout: float = 300.0,
        retries: int = 4,
    ) -> None:
        url = _checked_url(base_url)
        self._arguments = repr(url) + (f", model={model!r}" if model else "")
        self._key = key = Secret(_checked_key(api_key) or None, None)
        del api_key  # a traceback may be printed with its variables
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        if type(retries) is not int or retries < 0:
            raise ValueError(f"retries must be an integer of at least 0, not {retries!r}.")
        self._server = Lazy(partial(_open_server, url, key, timeout, retries, model, tokenizer))
        self._in_flight = Lazy(partial(asyncio.Semaphore, _MAX_IN_FLIGHT), per_process=True)

    def __repr__(self) -> str:
        return f"ServerBackend({self._arguments})"

    def load_tokenizer(self) -> HFTokenizer:
        return self._server().tokenizer

    def model_identity(self) -> str:
        server = self._server()
        return with_details(f"{server.model} on a server", **server.details)

    @contextmanager
    def _running(
        self, request: Request, deliver: Deliver, scored: Sequence[int] = ()
    ) -> Generator[None]:
        from .server.constrained import ConstrainedDecoder

        server, constraint = self._server(), self._constraint(request)

        async def decode() -> None:
            outcome = None
            try:
                async with self._in_flight():
                    with self._key.explaining(PermissionError, _KEY_VARIABLE):
                        if scored:
                            await server.echo(request, scored, deliver)
                        elif constraint:
                            await ConstrainedDecoder(server, request, constraint, deliver).run()
                        else:
                            await server.decode(request, deliver)
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # the caller's event loop has closed
                deliver(outcome)

        decoding = asyncio.run_coroutine_threadsafe(decode(), _shared_loop())
        try:
            yield
        finally:
            decoding.cancel()


def _open_server(
    url: str,
    key: Secret[SecretStr | None],
    timeout: float,
    retries: int,
    model: str | None,
    tokenizer: object,
) -> Server:
    from .server.connection import Connection
    from .server.handshake import connect

    sent = _checked_key(os.environ.get(_KEY_VARIABLE) if key.is_withheld else key.value)
    connecting = connect(Connection(url, sent, timeout, retries), model, tokenizer)
    with key.explaining(PermissionError, _KEY_VARIABLE):
        return asyncio.run_coroutine_threadsafe(connecting, _shared_loop()).result()


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="backtrail-http", daemon=True).start()
    return loop


_shared_loop = Lazy(_start_loop, per_process=True)


def _checked_url(base_url: str) -> str:
    """Checks and tidies a server's URL. No error repeats it, as it may hold a secret."""
    parts = urlsplit(base_url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("The server's URL must look like http://localhost:8000.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "The server's URL must hold no password or query. Give an API key instead."
        )
    return parts.geturl().rstrip("/").removesuffix("/v1")


def _checked_key(api_key: str | SecretStr | None) -> SecretStr:
    key = (api_key.get_secret_value() if isinstance(api_key, SecretStr) else api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("The API key must be one line of ASCII.")
    return SecretStr(key)
