"""Keeps torch's work on other threads from slowing the engine's for the rest of the process.

GNU OpenMP gives each thread that computes a team of workers, which lasts as long as that thread.
Once there are more workers than cores, all sleep between operations instead of spinning, and each
of the engine's small products waits for one to wake.
"""

import ctypes
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

_SOFT_PAUSE = 1
_IMPORTED_BY = os.getpid()


def dismiss_idle_workers() -> None:
    """Ends this thread's team. Its next operation in torch starts a new one."""
    is_child = os.getpid() != _IMPORTED_BY or multiprocessing.parent_process()
    if is_child and threading.current_thread() is threading.main_thread():
        return  # it would wait for ever for workers that a fork left behind
    library = getattr(sys.modules.get("torch._C"), "__file__", None)
    if library and (pause := _gnu_pause(library)):
        pause(_SOFT_PAUSE)


@cache
def _gnu_pause(library: str) -> Callable[[int], int] | None:
    linked = ctypes.CDLL(library)
    # Only GNU's runtime has OpenACC too. The others would pause every thread's team.
    return getattr(linked, "omp_pause_resource_all", None) if hasattr(linked, "acc_init") else None
