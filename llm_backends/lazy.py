"""Loading on first use, and saying why that failed."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")

# transformers patches torch's global state while it builds a model, so loads must not overlap.
WEIGHTS_LOCK = threading.Lock()


class Lazy(Generic[T]):
    """Calls `load` once however many threads ask, and again only for a call after a failure."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._value: T | None = None
        self._failure: Exception | None = None

    def __call__(self) -> T:
        known_failure = self._failure
        with self._lock:
            if self._value is None:
                if self._failure and self._failure is not known_failure:
                    raise self._failure  # of the load that this call has waited for
                try:
                    self._value, self._failure = self._load(), None
                except Exception as error:
                    self._failure = error
                    raise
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
