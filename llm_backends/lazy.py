"""Loading on first use."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# transformers patches torch's global state while it builds a model, so loads must not overlap.
WEIGHTS_LOCK = threading.Lock()


class Lazy(Generic[T]):
    """Calls `load` once however many threads ask, and again only if it failed."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._value: T | None = None

    def __call__(self) -> T:
        with self._lock:
            if self._value is None:
                self._value = self._load()
            return self._value
