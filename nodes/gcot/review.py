"""The review node: decides whether more paths are worth decoding."""

from langgraph.types import Overwrite

from ..runtime.state import Update
from .early_stop import as_dropped, stride, worth_finishing
from .state import GCoTState
from .strategies import GCoTRun, Strategies
from .voting import count_votes


async def review(state: GCoTState, run: GCoTRun, *, strategies: Strategies) -> Update:
    """Sends on the paused paths that matter, or the next wave, or the forks that have room."""
    settings, queued = run.settings, state["queued"]
    if state.get("paused"):
        return await _go_on_or_drop(state, run)
    if queued:
        if await _leader_is_safe(state, run, strategies):
            return {"wave": []}
        size = settings.wave_size or len(queued)
        return {"wave": queued[:size], "queued": queued[size:]}
    room = max(0, (settings.max_paths or 0) - len(state["answered"]))
    # Every path's first point comes before any path's second.
    forks = sorted(state["deferred"], key=lambda fork: (len(fork["ranks"]), fork["ranks"]))
    return {"wave": forks[:room], "deferred": Overwrite([])}


async def _go_on_or_drop(state: GCoTState, run: GCoTRun) -> Update:
    paused, settings = state["paused"], run.settings
    kept = await run.call(worth_finishing, paused, state["answered"], settings.keep_paths)
    return {
        "wave": kept,
        "answered": [as_dropped(path) for path in paused if path not in kept],
        "paused": Overwrite([]),
        "pause_at": (state["pause_at"] or 0) + stride(settings),
    }


async def _leader_is_safe(state: GCoTState, run: GCoTRun, strategies: Strategies) -> bool:
    tally = await count_votes(run.call, run.settings, strategies, state["task"], state["answered"])
    weights = sorted((cluster["confidence"] for cluster in tally.clusters), reverse=True)
    first, second = [*weights, 0.0, 0.0][:2]
    to_come = sum(weights) / tally.branch_count * len(state["queued"])
    return first - second > run.settings.wave_margin * to_come
