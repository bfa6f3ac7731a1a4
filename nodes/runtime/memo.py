"""Keeps what a node has worked out from its settings, for the runs that follow."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

from ...llm_backends.common.lazy import Lazy

T = TypeVar("T")

_MAX_KEPT = 16


class Memo:
    def __init__(self) -> None:
        slots = lru_cache(_MAX_KEPT)
        self._slots = Lazy(lambda: slots(lambda key: (threading.Lock(), [])), per_process=True)
        self._finding = Lazy(threading.Lock, per_process=True)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Returns the key's value. Concurrent callers wait for the first, and retry if it fails."""
        with self._finding():
            lock, kept = self._slots()(key)
        with lock:
            if not kept:
                kept.append(compute())
            return kept[0]
