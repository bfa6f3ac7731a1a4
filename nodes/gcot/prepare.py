"""The prepare node: reads the input, chooses the search, and has that start its paths."""

from langgraph.types import Overwrite

from ..answers.extraction import answer_room
from ..answers.self_check import check_room
from ..answers.task import read_task
from ..runtime.state import FORMAT_VERSION, Update
from .searches import search_of
from .state import GCoTState
from .strategies import GCoTRun


async def prepare(state: GCoTState, run: GCoTRun) -> Update:
    run = await read_task(state, run, room_needed, "max_new_tokens")
    search = search_of(run)
    return {
        "task": {**run.task, "algorithm": search.name},
        "queued": [],
        "answered": Overwrite([]),
        "deferred": Overwrite([]),
        "paused": Overwrite([]),
        "pause_at": None,
        "search_tokens": 0,
        "format_version": FORMAT_VERSION,
        **await search.start(),
    }


def room_needed(run: GCoTRun) -> int:
    after_path = check_room if run.settings.self_check else answer_room
    return run.settings.max_new_tokens + after_path(run)
