"""Provides the models behind the graphs. Importing this loads neither torch nor any weights."""

from .cached_backend import CachedBackend
from .protocol import Backend, Grammar, Request, Token, Tokenizer
from .scoring import score_by_steps
from .scripted import ScriptedBackend
from .server_backend import ServerBackend
from .transformers_backend import TransformersBackend

# Added after the protocol's members are fixed, so that a backend without `score` is still one.
Backend.score = score_by_steps  # type: ignore[attr-defined]

__all__ = [
    "Backend",
    "CachedBackend",
    "Grammar",
    "Request",
    "ScriptedBackend",
    "ServerBackend",
    "Token",
    "Tokenizer",
    "TransformersBackend",
]
