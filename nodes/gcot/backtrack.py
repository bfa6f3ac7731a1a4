"""The backtrack node: completes one fork."""

from ..runtime.state import Update
from .searches import search_of
from .state import StemJob
from .strategies import GCoTRun


async def backtrack(job: StemJob, run: GCoTRun) -> Update:
    return await search_of(run).backtrack(job)
