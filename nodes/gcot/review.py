"""The review node: decides whether more paths are worth decoding."""

from langgraph.types import Overwrite

from ..runtime.state import Update
from .searches import search_of
from .state import GCoTState
from .strategies import GCoTRun
from .vote.tally import Tally, count_votes


async def review(state: GCoTState, run: GCoTRun) -> Update:
    """Sends on what the search asks for, or the next wave, or the forks that `max_paths` allows."""
    settings, queued = run.settings, state["queued"]
    search = search_of(state, run)
    if update := await search.review(state):
        return update
    if queued:
        weighing = search.weighing(settings, search.form)
        tally = await count_votes(run.call, weighing, run.strategies, run.task, state["answered"])
        if _leader_is_safe(tally, len(queued), settings.wave_margin):
            return {"wave": []}
        size = settings.wave_size or len(queued)
        return {"wave": queued[:size], "queued": queued[size:]}
    room = max(0, (settings.max_paths or 0) - len(state["answered"]))
    # Every path's first valley comes before any path's second.
    forks = sorted(state["deferred"], key=lambda fork: (len(fork["ranks"]), fork["ranks"]))
    return {"wave": forks[:room], "deferred": Overwrite([])}


def _leader_is_safe(tally: Tally, branches_left: int, margin: float) -> bool:
    weights = sorted((cluster["confidence"] for cluster in tally.clusters), reverse=True)
    first, second = [*weights, 0.0, 0.0][:2]
    return first - second > margin * (sum(weights) / tally.branch_count * branches_left)
