"""The cluster node: holds the vote, and writes the output."""

from collections.abc import Mapping
from typing import Any

from langgraph.types import Overwrite

from ..formats import format_of
from ..runtime.events import ClusterEvent
from ..runtime.run import call_blocking, run_blocking
from ..runtime.state import Update
from ..shared.output import conclude
from .searches import search_named, search_of
from .settings import GCoTSettings
from .state import AnsweredDraft, GCoTState, Saved
from .strategies import GCoTRun, Strategies
from .vote.judge import judge
from .vote.tally import Tally, count_votes

_DRAFT_KEYS = AnsweredDraft.__annotations__.keys()


async def cluster(state: GCoTState, run: GCoTRun) -> Update:
    search = search_of(run)
    weighing = search.weighing(run.settings, search.form)
    tally = await count_votes(run.call, weighing, run.strategies, run.task, state["answered"])
    place = 0
    if len(tally.ranking) > 1 and (run.settings.aggregation == "judge" or run.strategies.judge):
        answers = [tally.clusters[index]["answer"] for index in tally.ranking]
        place = await judge(run, answers)
    for index, found in enumerate(tally.clusters):
        run.emit(ClusterEvent(type="cluster", **found, is_winner=index == tally.ranking[place]))

    vote, skipped = await run.call(tally.result, place), len(state["queued"])
    generated = sum(path["generated_tokens"] for path in tally.paths)
    saved = Saved(branches=skipped, tokens=generated * skipped // tally.branch_count)
    result = {**vote, "saved": saved, "decoded_by": "gcot", "algorithm": search.name}
    winner = tally.paths[vote["best_path"]]
    agreeing = [path for path in tally.paths if path["cluster"] == winner["cluster"]]
    texts = [winner["text"], *(p["text"] for p in agreeing if p["finish_reason"] == "stop")]
    output = await conclude(run, result, winner, generated + state["search_tokens"], texts)
    return {**output, "answered": Overwrite([])}


def vote_again(settings: GCoTSettings, strategies: Strategies, output: Mapping[str, Any]) -> Tally:
    """Repeats the vote on a stored output and its `question`, with other settings and no model."""
    drafts: Any = [{k: v for k, v in path.items() if k in _DRAFT_KEYS} for path in output["paths"]]
    search = search_named(output.get("algorithm") or "branching")
    weighing = search.weighing(settings, format_of(output))
    return run_blocking(count_votes(call_blocking, weighing, strategies, output, drafts))
