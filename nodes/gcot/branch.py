"""The branch node: decodes one path, and finds where it forks."""

import random
from collections.abc import Callable, Sequence

from ..decoding.transcript import Transcript
from ..decoding.valleys import is_valley, valleys
from ..decoding.writing import derive_seed, peek
from ..runtime.checks import checked_integer, checked_list
from ..runtime.events import ValleyEvent
from ..runtime.state import Update
from .choices import search_choices
from .equations import fibonacci_ranks, kept_before_valley
from .state import Stem, StemJob
from .stems import (
    first_length,
    make_draft,
    make_stem,
    path_of,
    paused,
    sampling_options,
    write_stem,
)
from .strategies import GCoTRun, Strategies, how_paths_start


async def branch(job: StemJob, run: GCoTRun, *, strategies: Strategies) -> Update:
    stem, settings = job["stem"], run.settings
    if "chance" in stem:
        return await search_choices(job, run, strategies)
    path = path_of(run, job)
    start = how_paths_start(run.settings, strategies)
    is_greedy = start not in ("sampled", "beam")
    # A fork replaces the token before its valley, which must come after the branching token.
    earliest = first_length(stem) + 2 if is_greedy else 3
    ranks = fibonacci_ranks(settings.k_backtrack)

    forks_once = (settings.backtracking, settings.backtrack_points) == ("valley", 1)
    can_pause = is_greedy and forks_once and not (strategies.backtracking or settings.max_paths)
    pause = _at_first_valley(path, settings.delta, earliest) if can_pause else lambda: False
    sampling = sampling_options(run, stem) if start == "sampled" else {}
    await write_stem(run, job, path, pause, ranks=ranks, **sampling)
    if job.get("pause_at") and not (path.finish_reason or pause()):
        return {"forks": [], "paused": [paused(stem, path)]}

    points = await _fork_points(run, strategies, stem, path.probs[: path.settled], earliest)
    for point in points:
        token, prob = path.pieces[point - 1], path.probs[point - 1]
        run.emit(
            ValleyEvent(type="valley", path=stem["ranks"], position=point, token=token, prob=prob)
        )
    forks = await _forks(run, stem, path, points, ranks, is_greedy=is_greedy)
    if can_pause and points:
        # The rank-1 fork is this very path, so it goes on from where it paused.
        itself = make_stem(run, [*stem["ranks"], 1], points[0], path.received)
        return {"forks": [itself, *forks]}
    if settings.max_paths:
        return {"forks": [], "deferred": forks, "drafts": [make_draft(stem, path)]}
    return {"forks": forks, "drafts": [make_draft(stem, path)]}


def _at_first_valley(path: Transcript, delta: float, earliest: int) -> Callable[[], bool]:
    """Makes a test that holds once a valley is certain, so that its forks can start early."""
    unchecked = earliest

    def is_certain() -> bool:
        nonlocal unchecked
        # The last token is no valley yet: the next may be lower still.
        while unchecked < path.settled:
            around = [token.prob for token in path.tokens[unchecked - 3 : unchecked + 1]]
            if is_valley(around, 3, delta):
                return True
            unchecked += 1
        return False

    return is_certain


async def _fork_points(
    run: GCoTRun, strategies: Strategies, stem: Stem, probs: list[float], earliest: int
) -> list[int]:
    """Finds the valleys to fork at, counted from 1. The token before each is replaced."""
    settings, count = run.settings, run.settings.backtrack_points
    allowed = range(earliest, len(probs) + 1)
    if strategies.backtracking:
        given = checked_list(await run.call(strategies.backtracking, probs), "backtracking")
        points = {checked_integer(t, 1, len(probs), "A backtracking position") for t in given}
        return sorted(points.intersection(allowed))[:count]
    match settings.backtracking:
        case "valley":
            return [t for t in valleys(probs, settings.delta) if t in allowed][:count]
        case "random":
            rng = random.Random(derive_seed(settings.seed, stem["ranks"], "fork"))
            return sorted(rng.sample(allowed, min(count, len(allowed))))
        case "late":
            last_third = [t for t in allowed if 3 * t > 2 * len(probs)]
            return sorted(sorted(last_third, key=lambda t: probs[t - 1])[:count])
    return []


async def _forks(
    run: GCoTRun,
    stem: Stem,
    path: Transcript,
    points: Sequence[int],
    ranks: Sequence[int],
    *,
    is_greedy: bool,
) -> list[Stem]:
    """Makes the stems that leave `path` at each of `points` (Eq. 4).

    A fork's ranks have 1 at each earlier point, or 0 if the path was not greedy.
    """
    forks = []
    for earlier, point in enumerate(points):
        kept = path.tokens[: kept_before_valley(point)]
        # A beam arrives whole, without its steps' alternatives.
        tokens = path.tokens[len(kept)].alternatives or await peek(
            run, [*path.context, *(token.id for token in kept)], ranks
        )
        for rank, token in zip(ranks, tokens, strict=True):
            if not (is_greedy and rank == 1):
                name = [*stem["ranks"], *[int(is_greedy)] * earlier, rank]
                forks.append(make_stem(run, name, point, [*kept, token]))
    return forks
