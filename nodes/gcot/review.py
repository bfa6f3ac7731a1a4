"""The review node: decides whether more paths are worth decoding."""

from langgraph.types import Overwrite

from ..runtime.state import Update
from .searches import search_of
from .state import GCoTState
from .strategies import GCoTRun
from .waves import next_wave


async def review(state: GCoTState, run: GCoTRun) -> Update:
    """Sends on the next wave, or the forks that `max_paths` allows."""
    if paused := state.get("paused"):
        return {"wave": paused, "paused": Overwrite([])}
    if queued := state["queued"]:
        search = search_of(run)
        weighing = search.weighing(run.settings, search.form)
        return await next_wave(run, weighing, state["answered"], queued)
    room = max(0, (run.settings.max_paths or 0) - len(state["answered"]))
    # Every path's first valley comes before any path's second.
    forks = sorted(state["deferred"], key=lambda fork: (len(fork["ranks"]), fork["ranks"]))
    return {"wave": forks[:room], "deferred": Overwrite([])}
