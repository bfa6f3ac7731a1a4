"""Makes the state from which GCoT adds a user's fork to a finished result, and votes again."""

from ..runtime.state import Update, spent_on
from ..shared.hand_fork import Place, tried_ids, with_room
from ..voting.candidate import Record
from .cluster import drafts_of
from .stems import start_of, stem_of
from .strategies import GCoTRun


def place_in(result: Record, run: GCoTRun, path: int, position: int) -> Place:
    paths = result["paths"]
    tried = [tried_ids(run, one["token_ids"], one["finish_reason"]) for one in paths]
    return Place(run, start_of(paths[path]).tokens, position, tried)


async def fork_state(
    result: Record, run: GCoTRun, path: int, position: int, text: str | int | None
) -> Update:
    """Returns what `prepare` would, if the old paths were done and the fork were a last wave."""
    paths, start = result["paths"], await place_in(result, run, path, position).start(text)
    # No rank chose it, so 0 stands for one, and a serial number follows.
    serial = 1 + max((one["ranks"][-1] for one in paths if "given" in one), default=0)
    stem = stem_of(run, [*paths[path]["ranks"], 0, serial], start)
    stem.update(valley=position + 2, given=[position, len(start.tokens)])
    counted = sum(one["generated_tokens"] for one in paths) + spent_on(run.task)
    return {
        "task": with_room(run, len(start.tokens), run.settings.token_limit),
        "wave": [stem],
        "queued": [],
        "answered": drafts_of(result),
        "search_tokens": result["usage"]["generated_tokens"] - counted,
    }
