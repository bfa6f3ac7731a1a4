"""Stops a sync run's decoding on Ctrl-C, or when its stream is closed.

LangGraph waits for running nodes before it lets an exception out, so an `except` clause around
the run would learn of the interrupt only after every path had been decoded to its end.
"""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ..llm_backends.relay import abandoned

_EXHAUSTED = object()


def interruptible(chunks: Iterator[Any]) -> Generator[Any, None, None]:
    event = threading.Event()
    try:
        while True:
            # Not across the yield: between chunks, the caller's code is none of our business.
            with _watching(event):
                chunk = next(chunks, _EXHAUSTED)
            if chunk is _EXHAUSTED:
                return
            yield chunk
    finally:
        event.set()
        if isinstance(chunks, Generator):
            chunks.close()


@contextmanager
def _watching(event: threading.Event) -> Generator[None]:
    """Makes nodes started in the block obey `event`, and sets it if SIGINT raises."""
    previous = signal.getsignal(signal.SIGINT)
    can_wrap = callable(previous) and threading.current_thread() is threading.main_thread()

    def on_interrupt(number: int, frame: FrameType | None) -> None:
        assert callable(previous)
        try:
            previous(number, frame)
        except BaseException:
            event.set()
            raise

    token = abandoned.set((*abandoned.get(), event))
    try:
        if can_wrap:
            signal.signal(signal.SIGINT, on_interrupt)
        yield
    finally:
        if can_wrap:
            signal.signal(signal.SIGINT, previous)
        abandoned.reset(token)
