"""Loads things on first use, and says why that failed."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from .fork_safety import ForkAware, ForkLock

T = TypeVar("T")

# transformers patches torch's global state while it builds a model, so loads must not overlap.
WEIGHTS_LOCK = ForkLock()


class Lazy(ForkAware, Generic[T]):
    """Calls `load` on first use, once for all threads. After a failure, the next call retries.

    A pickled copy loads anew, and so does a forked one if the value is `per_process`.
    """

    def __init__(self, load: Callable[[], T], per_process: bool = False) -> None:
        self._load, self._per_process = load, per_process
        self._lock = threading.Lock()
        self._value: T | None = None
        self._failure: Exception | None = None
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self._load, self._per_process)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock = threading.Lock()
            if self._per_process:
                self._value = None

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
