"""Three small worlds for an agent, each with its tools and a generator of jobs."""

import random

from .base import Job, World
from .calendar import Calendar
from .files import Files
from .shop import Shop

WORLDS: list[type[World]] = [Shop, Calendar, Files]


def make_job(seed: int, *, is_possible: bool = True) -> Job:
    """Makes a job in a fresh world. Successive seeds go round the worlds and their kinds of job."""
    world = WORLDS[seed % len(WORLDS)](random.Random(seed))
    jobs = world.jobs() if is_possible else world.impossible_jobs()
    return jobs[seed // len(WORLDS) % len(jobs)]
