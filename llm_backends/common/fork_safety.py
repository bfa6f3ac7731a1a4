"""Keeps backends working in a forked process, which inherits their locks but not their threads."""

import os
import threading
import weakref


class ForkAware:
    """An object that is told of every fork. A subclass calls `__init__` once it is ready."""

    def __init__(self) -> None:
        _aware[id(self)] = self

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, in_child: bool) -> None:
        pass


class ForkLock(ForkAware):
    """A lock that a fork waits for, so that no child inherits work half done.

    A fork takes these in any order, so a thread must never wait for one while it holds another.
    """

    def __init__(self) -> None:
        self._lock, self._gate = threading.RLock(), threading.Lock()
        super().__init__()

    def __enter__(self) -> None:
        with self._gate:  # or a busy thread could take the lock back for ever
            self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def before_fork(self) -> None:
        self.__enter__()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._lock, self._gate = threading.RLock(), threading.Lock()
        else:
            self.__exit__()


_aware = weakref.WeakValueDictionary[int, ForkAware]()
_paused: list[ForkAware] = []
_one_fork_at_a_time = threading.Lock()


def _living() -> list[ForkAware]:
    return [one for reference in _aware.valuerefs() if (one := reference())]


def _before_fork() -> None:
    _one_fork_at_a_time.acquire()
    for one in _living():
        one.before_fork()
        _paused.append(one)


def _after_fork(*, in_child: bool) -> None:
    for one in _living() if in_child else _paused:
        one.after_fork(in_child=in_child)
    _paused.clear()
    _one_fork_at_a_time.release()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
