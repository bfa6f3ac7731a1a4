"""The prepare node: reads the input and chooses how each path starts."""

from functools import partial

from langgraph.types import Overwrite

from ...llm_backends import Token
from ..answers.extraction import answer_room
from ..answers.formats import format_of
from ..answers.self_check import check_room
from ..decoding.choices import up_to_a_choice
from ..decoding.writing import new_transcript, peek, write
from ..prompt.reading import read_task
from ..runtime.checks import checked_integer, checked_list
from ..runtime.state import FORMAT_VERSION, PreparedTask, Update
from .beam import beam_search
from .choices import format_stems
from .early_stop import stride
from .equations import fibonacci_ranks
from .settings import MAX_BRANCHES
from .state import GCoTState, Stem
from .stems import make_stem
from .strategies import GCoTRun, Strategies, how_paths_start


async def prepare(state: GCoTState, run: GCoTRun, *, strategies: Strategies) -> Update:
    settings = run.settings
    ranks = await _ranks(run, strategies)
    _check_settings(run, len(ranks))
    task = await read_task(
        state,
        run,
        partial(room_needed, run),
        "max_new_tokens",
        strategies,
    )
    search_tokens, kind = 0, format_of(task).name
    # Only a verifier can tell that another open reply is better than the model's own.
    searches_freely = kind in ("short", "code") or (kind == "text" and strategies.verifier)
    if not searches_freely:
        stems = await format_stems(run, task, strategies)
    elif how_paths_start(run.settings, strategies) == "sampled":
        stems = [make_stem(run, [number], None, []) for number in ranks]
    elif how_paths_start(run.settings, strategies) == "beam":
        tokens, generated = await beam_search(run, task)
        stems, search_tokens = [make_stem(run, [1], None, tokens)], generated - len(tokens)
    else:
        stems = await _ranked_stems(run, task, ranks)
    size = (searches_freely and settings.wave_size) or len(stems)
    can_pause = settings.early_stop and kind == "short" and len(stems) > 1
    return {
        "task": task,
        "wave": stems[:size],
        "queued": stems[size:],
        "answered": Overwrite([]),
        "deferred": Overwrite([]),
        "paused": Overwrite([]),
        "pause_at": len(stems[0]["token_ids"]) - 1 + stride(settings) if can_pause else None,
        "search_tokens": search_tokens,
        "format_version": FORMAT_VERSION,
    }


def room_needed(run: GCoTRun, task: PreparedTask) -> int:
    after_path = check_room if run.settings.self_check else answer_room
    return run.settings.max_new_tokens + after_path(run, task)


async def _ranks(run: GCoTRun, strategies: Strategies) -> list[int]:
    """Lists the ranks to branch on. For sampled paths they only number them."""
    k, size = run.settings.k, run.tokenizer.vocab_size
    match how_paths_start(run.settings, strategies):
        case "fibonacci":
            return _fibonacci_within_vocabulary(run, "k", k)
        case "given":
            given = run.settings.ranks
            if strategies.branching:
                given = checked_list(await run.call(strategies.branching, k), "branching")
            if not 1 <= len(given) <= MAX_BRANCHES:
                raise ValueError(f"There must be 1 to {MAX_BRANCHES} ranks, not {len(given)}.")
            return sorted({checked_integer(rank, 1, size, "A rank") for rank in given})
        case "beam":
            return [1]
    return list(range(1, k + 1))


def _check_settings(run: GCoTRun, branches: int) -> None:
    settings = run.settings
    _fibonacci_within_vocabulary(run, "k_backtrack", settings.k_backtrack)
    if settings.max_paths and settings.max_paths < branches:
        raise ValueError(f"max_paths={settings.max_paths} is less than the {branches} branches.")
    if settings.early_stop and (
        settings.wave_size or settings.max_paths or settings.branching == "sampled"
    ):
        raise ValueError(
            "early_stop cannot be combined with wave_size, max_paths or sampled paths."
        )
    if settings.branch_step > settings.max_new_tokens:
        raise ValueError(
            f"branch_step={settings.branch_step} is past max_new_tokens={settings.max_new_tokens}."
        )


def _fibonacci_within_vocabulary(run: GCoTRun, name: str, count: int) -> list[int]:
    ranks, size = fibonacci_ranks(count), run.tokenizer.vocab_size
    if ranks[-1] > size:
        raise ValueError(
            f"{name}={count} needs the token of rank {ranks[-1]}, but the vocabulary has {size}. "
            f"The largest {name} that works is {sum(rank <= size for rank in ranks)}."
        )
    return ranks


async def _ranked_stems(run: GCoTRun, task: PreparedTask, ranks: list[int]) -> list[Stem]:
    """Starts a path at each rank, at `branch_step` or where the greedy text ends before it.

    A thinking model opens every thought with the same words, so its paths start after those.
    """
    trunk: list[Token] = []
    if run.settings.branch_step > 1:
        greedy = new_transcript(run, task, [], run.settings.branch_step - 1)
        await write(run, greedy, {"path": ranks[:1], "part": "trunk"})
        trunk = greedy.tokens
    elif run.settings.min_choice and ranks != [1] and (task["thinking"] or "thought" in task):
        trunk = await up_to_a_choice(run, task, run.settings.min_choice)
    firsts = await peek(run, task["token_ids"] + [token.id for token in trunk], ranks)
    pairs = zip(ranks, firsts, strict=True)
    return [make_stem(run, [rank], None, [*trunk, first]) for rank, first in pairs]
