"""The branch node: decodes one path, and finds where it forks."""

from ..runtime.state import Update
from .searches import search_of
from .state import StemJob
from .strategies import GCoTRun


async def branch(job: StemJob, run: GCoTRun) -> Update:
    return await search_of(run).branch(job)
