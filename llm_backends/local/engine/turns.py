"""Orders jobs so that short ones do not wait for long ones, and long ones do not starve.

Lengths are not known in advance, so each job runs in turns of growing length, and the less it has
generated, the higher its priority. That stays fixed for a whole turn, so jobs are seldom preempted.
"""

from collections.abc import Sequence

from .job import Job

_FIRST_TURN = 32
# Most texts end within this many tokens, and so are preempted at most once. Later turns double.
_SECOND_TURN_END = 256
# Reading this many tokens of a prompt counts as writing one.
_PROMPT_TOKENS_PER_TOKEN = 16


def turn_end(job: Job) -> int:
    """Returns the length that a job will have when its present turn is over."""
    end = job.extra_turn_end if has_extra_turn(job) else len(job.request.context) + _quota(job)
    return min(end, job.max_length)


def is_newcomer(job: Job) -> bool:
    return _quota(job) <= _FIRST_TURN


def has_extra_turn(job: Job) -> bool:
    return len(job.tokens) < job.extra_turn_end


class FairQueue:
    """Orders jobs, and gives the one that has waited longest an extra turn at the front.

    It does so once the finished jobs that overtook it add up to its own length. That bounds the
    share of time spent on prefilling it again, if it has been evicted.
    """

    def __init__(self) -> None:
        self._lengths: dict[Job, int] = {}  # the job that has gone longest without a token is first
        self._overtaken_by = 0

    def order(self, jobs: Sequence[Job]) -> list[Job]:
        """Returns the order for the next pass, given all jobs in the order of their arrival."""
        lengths = {job: len(job.tokens) for job in jobs}
        ended = self._lengths.keys() - lengths.keys()
        waiting = {job: n for job, n in self._lengths.items() if lengths.get(job) == n}
        self._lengths = waiting | lengths
        if waiting and not any(map(has_extra_turn, jobs)):
            job = next(iter(waiting))
            self._overtaken_by += sum(len(one.tokens) for one in ended if _size(one) < _size(job))
            if self._overtaken_by >= len(job.tokens):
                job.extra_turn_end, self._overtaken_by = len(job.tokens) + _FIRST_TURN, 0
        return sorted(jobs, key=lambda job: (not has_extra_turn(job), _size(job)))


def _quota(job: Job) -> int:
    """Returns how many tokens a job may have written by the end of its present turn."""
    written = len(job.tokens) - len(job.request.context)
    later_turn_end = max(_SECOND_TURN_END, _power_of_two(written + 1))
    return min(_FIRST_TURN if written < _FIRST_TURN else later_turn_end, job.request.max_new_tokens)


def _size(job: Job) -> tuple[int, int]:
    """Ranks a job coarsely, so that the paths of a question stay together and share its prompt."""
    writing, reading = _quota(job), len(job.request.context) // _PROMPT_TOKENS_PER_TOKEN
    return _power_of_two(max(writing, reading)), _power_of_two(writing)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
