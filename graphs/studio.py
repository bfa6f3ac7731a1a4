"""The graphs that `langgraph.json` serves, on the backend that the environment names."""

import os

from ..llm_backends.choice import choose_backend
from .gcot import create_gcot
from .recroll import create_recroll, create_recroll_gcot

_NAMES = ("BACKTRAIL_MODEL", "BACKTRAIL_SERVER", "BACKTRAIL_DEVICE", "BACKTRAIL_DTYPE")
_backend = choose_backend(*(os.environ.get(name) or None for name in _NAMES))

gcot = create_gcot(_backend)
recroll = create_recroll(_backend)
recroll_gcot = create_recroll_gcot(_backend)
