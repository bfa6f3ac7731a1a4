"""The prepare node: reads the input, and starts a branch at each of several first tokens."""

from langgraph.types import Overwrite

from ..decoding.early_exit import exits_early
from ..decoding.forks import forks_at, up_to_a_choice
from ..decoding.generate import new_transcript, write
from ..formats import answer_room
from ..runtime.checks import checked_integer, checked_list
from ..runtime.state import FORMAT_VERSION, Update
from ..shared.task import read_task
from ..voting.self_check import check_room
from .equations import fibonacci_ranks
from .review import first_wave
from .searches import search_of
from .settings import MAX_BRANCHES
from .state import GCoTState, Stem
from .stems import make_stem
from .strategies import GCoTRun, how_paths_start


async def prepare(state: GCoTState, run: GCoTRun) -> Update:
    ranks = await _checked_ranks(run)
    run = await read_task(state, run, room_needed, "max_new_tokens")
    search = search_of(run)
    started = await search.start(ranks) or first_wave(run, await _branches(run, ranks))
    return {
        "task": {**run.task, "algorithm": search.name},
        "queued": [],
        "answered": Overwrite([]),
        "deferred": Overwrite([]),
        "paused": Overwrite([]),
        "search_tokens": 0,
        "format_version": FORMAT_VERSION,
        **started,
    }


async def _branches(run: GCoTRun, ranks: list[int]) -> list[Stem]:
    """Starts a path at each rank (Eq. 1), after any tokens that all paths share."""
    settings, trunk = run.settings, []
    if settings.branch_step > 1:
        greedy = new_transcript(run, [], settings.branch_step - 1)
        await write(run, greedy, {"path": ranks[:1], "part": "trunk"})
        trunk = greedy.tokens
    elif settings.min_choice and ranks != [1] and (run.task["thinking"] or "thought" in run.task):
        trunk = await up_to_a_choice(run, settings.min_choice)  # every thought opens alike
    forks = await forks_at(run, run.task["token_ids"], trunk, [len(trunk)], ranks)
    stems = [make_stem(run, [fork.rank], fork.tokens) for fork in forks]
    if exits_early(run) and ranks[0] == settings.branch_step == 1:
        stems[0] = make_stem(run, [1], [])  # the greedy path may need no thought at all
    return stems


def room_needed(run: GCoTRun) -> int:
    after_path = check_room if run.settings.self_check else answer_room
    return run.settings.token_limit + after_path(run)


async def _checked_ranks(run: GCoTRun) -> list[int]:
    """Returns the first tokens' ranks. Raises ValueError if the settings cannot be met."""
    settings, size = run.settings, run.tokenizer.vocab_size
    start = how_paths_start(settings, run.strategies)
    ranks = [1] if start == "beam" else list(range(1, settings.k + 1))
    if start == "fibonacci":
        ranks = _fibonacci_within(size, "k", settings.k)
    elif start == "given":
        given = settings.ranks
        if function := run.strategies.branching:
            given = checked_list(await run.call(function, settings.k), "branching")
        if not 1 <= len(given) <= MAX_BRANCHES:
            raise ValueError(f"There must be 1 to {MAX_BRANCHES} ranks, not {len(given)}.")
        ranks = sorted({checked_integer(rank, 1, size, "A rank") for rank in given})
    _fibonacci_within(size, "k_backtrack", settings.k_backtrack)
    if (most := settings.max_paths) and most < len(ranks):
        raise ValueError(f"max_paths={most} is less than the {len(ranks)} branches.")
    if (step := settings.branch_step) > (limit := settings.token_limit):
        raise ValueError(f"branch_step={step} is past max_new_tokens={limit}.")
    return ranks


def _fibonacci_within(vocabulary: int, name: str, count: int) -> list[int]:
    ranks = fibonacci_ranks(count)
    if ranks[-1] > vocabulary:
        raise ValueError(
            f"{name}={count} needs the token of rank {ranks[-1]}, but the vocabulary has "
            f"{vocabulary}. The largest {name} that works is {sum(r <= vocabulary for r in ranks)}."
        )
    return ranks
