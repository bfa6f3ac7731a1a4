"""Loading on first use, and saying why that failed."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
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


@contextmanager
def naming_the_cause(what: str) -> Generator[None]:
    try:
        yield
    except Exception as error:
        raise cannot_load(what, error) from error


def cannot_load(what: str, error: Exception) -> ValueError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return ValueError(f"Cannot load {what}: {cause}")
