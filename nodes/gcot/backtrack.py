"""The backtrack node: completes one fork."""

from ..answers.formats import format_of
from ..runtime.state import Update
from .state import StemJob
from .stems import label, make_draft, path_of, paused, start_of, write_stem
from .strategies import GCoTRun, Strategies


async def backtrack(job: StemJob, run: GCoTRun, *, strategies: Strategies) -> Update:
    """Completes one fork greedily (Eq. 5)."""
    task, stem = job["task"], job["stem"]
    if job.get("pause_at"):
        await write_stem(run, job, path := path_of(run, job))
        if not path.finish_reason:
            unfinished = paused(stem, path)
            return {"drafts": [unfinished], "paused": [unfinished]}
    else:
        path = await format_of(task).write(run, task, [], start_of(stem), label(stem))
    return {"drafts": [make_draft(stem, path)]}
