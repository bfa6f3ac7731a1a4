"""Cooperative cancellation, for a run whose result is no longer wanted.

A blocking call cannot be cancelled from outside, so it polls `check_not_stopped`.
"""

from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

# One for each run around the current code, outermost first.
_switches: ContextVar[tuple["StopSwitch", ...]] = ContextVar("stop_switches", default=())


class StopSwitch:
    """A flag that stops a run's decoding, in whichever threads that is going on."""

    def __init__(self, *, stops_on_failure: bool = False) -> None:
        self.stops_on_failure = stops_on_failure
        self.cause: BaseException | None = None

    def stop(self, cause: BaseException) -> None:
        if self.cause is None:
            self.cause = cause

    @contextmanager
    def governing(self) -> Generator[None]:
        """Makes the block, and the tasks that it starts, stop together when one fails.

        The block raises that first failure, and not the cancellations that follow.
        """
        token = _switches.set((*_switches.get(), self))
        try:
            yield
        except BaseException as error:
            self.stop(error)
            if not isinstance(error, CancelledError) or self.cause is error:
                raise
        else:
            return
        finally:
            _switches.reset(token)
        assert self.cause is not None
        raise self.cause  # out here, so that it keeps its own context


def check_not_stopped() -> None:
    for switch in _switches.get():
        if switch.cause is not None:
            raise CancelledError(f"The run was stopped by {switch.cause!r}.")


def report_failure(error: Exception) -> None:
    """Stops the other tasks of the innermost run, unless that run may recover."""
    if (switches := _switches.get()) and switches[-1].stops_on_failure:
        switches[-1].stop(error)
