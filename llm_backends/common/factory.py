"""Makes the backend that the command and Studio are told to use."""

import os

from ..protocol import Backend
from ..server_backend import ServerBackend
from ..transformers_backend import DEFAULT_MODEL, TransformersBackend


def choose_backend(
    model: str | None, server: str | None, device: str | None, dtype: str | None
) -> Backend:
    """Makes a local backend, or with `server` a remote one whose tokenizer `model` names."""
    if not server:
        return TransformersBackend(
            DEFAULT_MODEL if model is None else model, device=device, dtype=dtype
        )
    if device or dtype:
        raise ValueError("A device and a dtype are for a local model, not for a server.")
    return ServerBackend(server, tokenizer=model, api_key=os.environ.get("BACKTRAIL_API_KEY"))
