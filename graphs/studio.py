"""The graphs that `langgraph.json` serves, on the backend that the environment names."""

import os

from ..llm_backends.common.factory import choose_backend
from .methods import METHODS

_NAMES = ("BACKTRAIL_MODEL", "BACKTRAIL_SERVER", "BACKTRAIL_DEVICE", "BACKTRAIL_DTYPE")
backend = choose_backend(*(os.environ.get(name) or None for name in _NAMES))

GRAPHS = {
    name: method.create(backend, method.make_settings())
    for name, method in METHODS.items()
    if method.in_studio
}
globals().update(GRAPHS)  # LangGraph's server looks for each graph as a variable of this module
