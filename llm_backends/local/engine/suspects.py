"""Finds the job to blame when a pass fails, so that the others can go on."""

from collections.abc import Callable, Collection, Sequence

from .job import Job


class Suspects:
    """Splits the jobs of a failed pass into ever smaller groups, until one fails on its own."""

    def __init__(self) -> None:
        self._groups: list[list[Job]] = []
        # Even a job that has left may have spoilt the cache for another.
        self._cache_is_shared = False

    def choose(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """Returns the jobs for the next pass: the first group under suspicion, or else all."""
        groups = ([job for job in group if not job.done] for group in self._groups)
        self._groups = list(filter(None, groups))
        chosen = self._groups[0] if self._groups else jobs
        self._cache_is_shared |= len(chosen) > 1
        return chosen

    def acquit(self, advanced: Collection[Job], release: Callable[[Job], None]) -> None:
        """Drops from suspicion the jobs that have got a token, so that the next group runs."""
        if self._groups:
            for job in advanced:
                release(job)
            self._groups[0] = [job for job in self._groups[0] if job not in advanced]

    def blame(self, jobs: Sequence[Job]) -> Job | None:
        """Records a failed pass. Returns the job at fault once it has failed alone."""
        was_shared, self._cache_is_shared = self._cache_is_shared, False
        if not was_shared:
            return jobs[0]
        half = len(jobs) // 2
        self._groups[:1] = [list(jobs[:half]), list(jobs[half:])]
        return None
