"""The cluster node: holds the vote, and writes the output."""

from langgraph.types import Overwrite

from ..answers.conclusion import conclude
from ..answers.formats import format_of
from ..runtime.events import ClusterEvent
from ..runtime.state import Update
from .judging import judge
from .state import GCoTState, Saved
from .strategies import GCoTRun, Strategies
from .voting import count_votes


async def cluster(state: GCoTState, run: GCoTRun, *, strategies: Strategies) -> Update:
    task, settings = state["task"], run.settings
    tally = await count_votes(run.call, settings, strategies, task, state["answered"])
    place = 0
    if len(tally.ranking) > 1 and (settings.aggregation == "judge" or strategies.judge):
        answers = [tally.clusters[index]["answer"] for index in tally.ranking]
        place = await judge(run, task, answers, strategies.judge)
    for index, found in enumerate(tally.clusters):
        run.emit(ClusterEvent(type="cluster", **found, is_winner=index == tally.ranking[place]))

    vote, skipped = await run.call(tally.result, place), len(state["queued"])
    generated = sum(path["generated_tokens"] for path in tally.paths)
    best = tally.paths[vote["best_path"]]
    parent = best if best["parent"] is None else tally.paths[best["parent"]]
    # A fork that fits only because it stops early, as `[]` does, is not what the model meant.
    if format_of(task).must_be_whole and not parent["answer"] and best["verifier_score"] != 1:
        best, vote["answer"] = parent, ""
    shared = conclude(
        run,
        task,
        decoded_by="gcot",
        answer=vote["answer"],
        confidence=vote["confidence"],
        probability=vote["probability"],
        written=best["text"],
        is_cut_off=best["finish_reason"] == "length",
        generated_tokens=generated + state["search_tokens"],
    )
    saved = Saved(branches=skipped, tokens=generated * skipped // tally.branch_count)
    return {**vote, **shared, "saved": saved, "answered": Overwrite([])}
