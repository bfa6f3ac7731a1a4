"""Lets one coroutine serve sync callers as well as async ones."""

from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_blocking(body: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends to its end, without an event loop."""
    try:
        body.send(None)
    except StopIteration as finished:
        return finished.value
    raise RuntimeError("A coroutine that must block has suspended. A node may await only its Run.")
