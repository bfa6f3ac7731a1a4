"""Continuous batching: one thread runs the model, and requests join and leave between passes."""

import atexit
import math
import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from ...common.fork_safety import ForkAware, ForkLock
from ...protocol import Token
from .job import Job
from .turns import FairQueue

# An idle thread ends, so that an unused backend can be collected.
_IDLE_SECONDS = 2.0
_THREAD_NAME = "backtrail"
_EXIT_WAIT_SECONDS = 10.0


@dataclass(frozen=True)
class RunnerOptions:
    """The user's options for running a model, as opposed to loading it."""

    cache_bytes: int | None = None
    cuda_graphs: bool = False

    def __post_init__(self) -> None:
        size = self.cache_bytes
        if size is not None and (isinstance(size, str) or not 0 <= size < math.inf):
            raise ValueError(f"cache_bytes must be 0 or more, as a finite number, not {size!r}.")


class Runner(Protocol):
    """Owns the model and its tensors."""

    def step(self, jobs: Sequence[Job]) -> list[tuple[Job, Token | Exception]]:
        """Runs one forward pass, for the first jobs that fit. Each gets none or more tokens."""
        ...

    def release(self, job: Job) -> None: ...

    def clear(self) -> None:
        """Forgets all keys and values; later steps recompute what they need."""
        ...


class Engine(ForkAware):
    """Runs jobs on a thread that starts when needed. A job that fails ends no other."""

    def __init__(self, load_runner: Callable[[], Runner]) -> None:
        self._load_runner = load_runner
        self._runner: Runner | None = None
        self._stepping = ForkLock()
        self._start_afresh()
        _engines.add(self)
        super().__init__()

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._jobs: list[Job] = []
        self._queue = FairQueue()
        self._bisector = _FailureBisector()
        self._clear_wanted = True
        self._thread: threading.Thread | None = None
        self._exiting = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self._load_runner,)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            for job in self._jobs:
                job.end(RuntimeError("This request began before the process was forked."))
            self._start_afresh()

    @contextmanager
    def running(self, job: Job) -> Generator[None]:
        """Runs `job`, and cancels it if the block is left early."""
        try:
            with self._changed:
                self._jobs.append(job)
                self._wake()
            yield
        finally:
            job.done = True

    def clear_cache(self) -> None:
        with self._changed:
            self._clear_wanted = True
            self._wake()

    def stop_for_exit(self) -> None:
        """Ends the thread, which would abort the process if caught inside torch at shutdown."""
        with self._changed:
            self._exiting = True
            self._changed.notify()

    def _wake(self) -> None:
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._serve, name=_THREAD_NAME, daemon=True)
            self._thread.start()
        self._changed.notify()

    def _serve(self) -> None:
        while jobs := self._next_jobs():
            try:
                self._runner = self._runner or self._load_runner()
            except Exception as error:
                for job in jobs:
                    job.end(error)
            else:
                self._step(self._runner, self._bisector.choose(self._queue.order(jobs)))

    def _step(self, runner: Runner, jobs: Sequence[Job]) -> None:
        try:
            with self._stepping:
                outcomes = runner.step(jobs)
        except Exception as error:
            # The pass may have left the cache half written, and its frames hold tensors.
            self.clear_cache()
            traceback.clear_frames(error.__traceback__)
            if culprit := self._bisector.note_failure(jobs):
                culprit.end(error)
            return
        for job, outcome in outcomes:
            if job.done:  # it has ended within a run of guessed tokens
                continue
            if isinstance(outcome, Token):
                job.append(outcome)
            else:
                job.end(outcome)
        self._bisector.note_progress({job for job, _ in outcomes}, runner.release)

    def _next_jobs(self) -> list[Job]:
        """Waits for work. Returns none when the thread should end."""
        with self._changed:
            while not self._exiting:
                self._free_memory()
                if self._jobs:
                    return list(self._jobs)
                if not self._changed.wait_for(self._has_news, _IDLE_SECONDS):
                    break
            self._thread = None
            return []

    def _has_news(self) -> bool:
        return bool(self._jobs) or self._clear_wanted or self._exiting

    def _free_memory(self) -> None:
        for job in [job for job in self._jobs if job.done]:
            self._jobs.remove(job)
            if self._runner:
                self._runner.release(job)
        if self._clear_wanted and self._runner:
            self._runner.clear()
        self._clear_wanted = False


class _FailureBisector:
    """Finds the job that makes a pass fail, by halving the batch, so that the others go on."""

    def __init__(self) -> None:
        self._groups: list[list[Job]] = []
        # Even a job that has left may have spoilt the cache for another.
        self._cache_is_shared = False

    def choose(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Returns the jobs for the next pass: the first group to be tested, or else all."""
        groups = ([job for job in group if not job.done] for group in self._groups)
        self._groups = list(filter(None, groups))
        chosen = self._groups[0] if self._groups else jobs
        self._cache_is_shared |= len(chosen) > 1
        return chosen

    def note_progress(self, advanced: Collection[Job], release: Callable[[Job], None]) -> None:
        """Removes the jobs that got a token from the group, so that the next group runs."""
        if self._groups:
            for job in advanced:
                release(job)
            self._groups[0] = [job for job in self._groups[0] if job not in advanced]

    def note_failure(self, jobs: Sequence[Job]) -> Job | None:
        """Records a failed pass. Returns the job at fault once it has failed alone."""
        was_shared, self._cache_is_shared = self._cache_is_shared, False
        if not was_shared:
            return jobs[0]
        half = len(jobs) // 2
        self._groups[:1] = [list(jobs[:half]), list(jobs[half:])]
        return None


_engines = weakref.WeakSet[Engine]()


@atexit.register
def _stop_engines() -> None:
    for engine in list(_engines):
        engine.stop_for_exit()
    # Also those that have gone idle, which may still be freeing a dropped engine's tensors.
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.is_alive():
            thread.join(_EXIT_WAIT_SECONDS)
