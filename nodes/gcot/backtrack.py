"""The backtrack node: completes one fork greedily (Eq. 5)."""

from ..runtime.state import Update
from .searches import search_of
from .state import StemJob
from .stems import make_draft
from .strategies import GCoTRun


async def backtrack(job: StemJob, run: GCoTRun) -> Update:
    search, stem = search_of(run), job["stem"]
    path = await search.write(stem)
    if "given" in stem:  # refining could undo what the user chose
        return {"drafts": [make_draft(stem, path)]}
    return {"drafts": [make_draft(stem, *await search.refine_fork(stem, path))]}
