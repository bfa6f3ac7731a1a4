"""The branch node: decodes one path, finds its confidence valley, and forks it there."""

import random
from collections.abc import Callable

from ..decoding.early_exit import reason
from ..decoding.forks import forks_at
from ..decoding.generate import derive_seed, new_transcript
from ..decoding.transcript import Transcript
from ..decoding.valleys import is_valley, valleys
from ..runtime.checks import checked_integer, checked_list
from ..runtime.events import ValleyEvent
from ..runtime.state import Update
from .equations import fibonacci_ranks, kept_before_valley
from .searches import search_of
from .state import Stem, StemJob
from .stems import fork_stems, label, make_draft, make_stem, start_of
from .strategies import GCoTRun


async def branch(job: StemJob, run: GCoTRun) -> Update:
    """Returns the path in `drafts` if it has ended, and the stems of its `forks`."""
    search, settings, stem = search_of(run), run.settings, job["stem"].copy()
    if update := await search.branch(stem):
        return update
    options, is_greedy = search.sampling(stem), search.stays_greedy
    if stem.pop("is_late", False):  # a branch of a later wave does not fork
        return {"drafts": [make_draft(stem, await search.write(stem, **options))]}

    # Decode the path. A fork replaces the token before a valley, and never the branching token.
    earliest = max(1, len(stem["token_ids"])) + 2 if is_greedy else 3
    path = new_transcript(run, [], settings.token_limit).replay(start_of(stem).tokens)
    pauses, ranks = is_greedy and _forks_once(run), fibonacci_ranks(settings.k_backtrack)
    pause = _has_valley(path, earliest, settings.delta) if pauses else lambda: False
    await reason(run, path, label(stem), pause=pause, ranks=ranks, **options)

    # Find its valleys (Eq. 2 and 3).
    points = await _fork_points(run, stem, path.probs[: path.settled], earliest)
    for point in points:
        token, prob, name = path.pieces[point - 1], path.probs[point - 1], stem["ranks"]
        run.emit(ValleyEvent(type="valley", path=name, position=point, token=token, prob=prob))

    # Fork before each (Eq. 4). A greedy path is its own rank-1 fork.
    places = [kept_before_valley(point) for point in points]
    forks = await forks_at(run, path.context, path.tokens, places, ranks)
    forks = [fork for fork in forks if fork.rank > 1 or not is_greedy]
    stems = fork_stems(run, stem, forks, passed=int(is_greedy))
    if pauses and points:
        itself = {**make_stem(run, [*stem["ranks"], 1], path.received), "valley": points[0]}
        return {"forks": [itself, *stems]}
    drafts = [make_draft(stem, path)]
    return {"deferred" if settings.max_paths else "forks": stems, "drafts": drafts}


def _forks_once(run: GCoTRun) -> bool:
    """Tells whether only the first valley counts. A path then pauses there, to batch its forks."""
    settings = run.settings
    is_first_only = settings.resolved("backtracking") == "valley" and settings.backtrack_points == 1
    return is_first_only and not (run.strategies.backtracking or settings.max_paths)


def _has_valley(path: Transcript, earliest: int, delta: float) -> Callable[[], bool]:
    """Returns a test that holds once the growing `path` is sure to have a valley."""
    unchecked = earliest

    def holds() -> bool:
        nonlocal unchecked
        # The last token is no valley yet: the next may be lower still.
        while unchecked < path.settled:
            around = [token.prob for token in path.tokens[unchecked - 3 : unchecked + 1]]
            if is_valley(around, 3, delta):
                return True
            unchecked += 1
        return False

    return holds


async def _fork_points(run: GCoTRun, stem: Stem, probs: list[float], earliest: int) -> list[int]:
    """Returns the positions, from 1, that the `backtracking` setting or function picks."""
    settings, count = run.settings, run.settings.backtrack_points
    allowed = range(earliest, len(probs) + 1)
    if function := run.strategies.backtracking:
        given = checked_list(await run.call(function, probs), "backtracking")
        points = {checked_integer(t, 1, len(probs), "A backtracking position") for t in given}
        return sorted(points.intersection(allowed))[:count]
    match settings.resolved("backtracking"):
        case "valley":
            return [t for t in valleys(probs, settings.delta) if t in allowed][:count]
        case "random":
            rng = random.Random(derive_seed(settings.seed, stem["ranks"], "fork"))
            return sorted(rng.sample(allowed, min(count, len(allowed))))
        case "late":
            last_third = [t for t in allowed if 3 * t > 2 * len(probs)]
            return sorted(sorted(last_third, key=lambda t: probs[t - 1])[:count])
    return []
