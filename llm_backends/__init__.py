"""The models behind the graphs. Importing this loads neither torch nor any weights."""

from .protocol import Backend, Request, Token, Tokenizer
from .scripted import ScriptedBackend
from .transformers_backend import TransformersBackend

__all__ = ["Backend", "Request", "ScriptedBackend", "Token", "Tokenizer", "TransformersBackend"]
