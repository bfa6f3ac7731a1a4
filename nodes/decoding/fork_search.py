"""The search for another continuation that passes a test. Its callers differ only in arguments."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from ..runtime.run import Run
from .forks import Fork

S = TypeVar("S")
T = TypeVar("T")


def best_forks(
    forks: Iterable[Fork],
    count: int,
    rank: Callable[[Fork], float] = lambda fork: fork.chance,
    floor: float = 0.0,
) -> list[Fork]:
    """Returns at most `count` forks whose `rank` is above `floor`, best first.

    GCoT needs only this half of the search: its graph completes each fork, and its vote tests them.
    """
    return sorted((fork for fork in forks if rank(fork) > floor), key=rank, reverse=True)[:count]


class SearchResult(NamedTuple, Generic[T]):
    passed: list[T]
    """What passed in the last wave, best first. It is empty if the search failed."""
    tried: list[T]
    """All that was completed, in order."""


async def fork_search(
    run: Run[Any],
    starts: Iterable[S],
    *,
    complete: Callable[[S], Coroutine[Any, Any, T | None]],
    passes: Callable[[T], object],
    budget: Iterable[int],
    rank: Callable[[S], Any] = lambda start: 0,
    expand: Callable[[T], Coroutine[Any, Any, Iterable[S]]] | None = None,
) -> SearchResult[T]:
    """Completes the best starts, a wave at a time, until a wave has a result that passes.

    Args:
        starts: Ways to begin, such as the `Fork`s of a text.
        complete: Has the model finish a start. It returns None if there is nothing to test.
        passes: The test.
        budget: The size of each wave in turn. A wave's starts are decoded in one batch.
        rank: A sort key, highest first. Equal starts keep their order, new ones before old.
        expand: Gives more starts from a result that failed, such as its own forks.
    """
    waiting, tried = list(starts), list[T]()
    for size in budget:
        if not waiting:
            break
        waiting.sort(key=rank, reverse=True)
        wave, waiting = waiting[:size], waiting[size:]
        completed = await run.gather([complete(start) for start in wave])
        results = [result for result in completed if result is not None]
        tried += results
        if passed := [result for result in results if passes(result)]:
            return SearchResult(passed, tried)
        if expand:
            waiting[:0] = [start for result in results for start in await expand(result)]
    return SearchResult([], tried)
