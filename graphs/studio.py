"""The graphs that `langgraph.json` serves. BACKTRAIL_MODEL names their model."""

import os

from ..llm_backends.transformers_backend import DEFAULT_MODEL, TransformersBackend
from .gcot import create_gcot
from .recroll import create_recroll, create_recroll_gcot

_backend = TransformersBackend(os.environ.get("BACKTRAIL_MODEL") or DEFAULT_MODEL)

gcot = create_gcot(_backend)
recroll = create_recroll(_backend)
recroll_gcot = create_recroll_gcot(_backend)
