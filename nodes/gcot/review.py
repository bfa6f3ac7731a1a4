"""The review node. Branches start in waves, and more follow only while the vote is open."""

from collections.abc import Sequence

from langgraph.types import Overwrite

from ..decoding.early_exit import exits_early
from ..formats import format_of
from ..runtime.state import Update
from ..voting.candidate import Candidate
from ..voting.clusters import Answers
from ..voting.confidence import sureness
from ..voting.tally import keys_of, tally
from .settings import GCoTSettings
from .state import AnsweredDraft, GCoTState, Stem
from .strategies import GCoTRun, Strategies, how_paths_start
from .weights import group_answers

# Each wave needs its own forward passes, so later ones are wider.
FIRST_WAVE, _LATER_WAVES = 2, 3
_BRANCHES_AHEAD = 4


async def review(state: GCoTState, run: GCoTRun) -> Update:
    """Sends on the next wave unless the leader is safe, and then the forks under `max_paths`."""
    settings, answered = run.settings, state["answered"]
    if paused := state.get("paused"):
        return {"wave": paused, "paused": Overwrite([])}
    if queued := state["queued"]:
        if _stops_early(run) and await run.call(_is_decided, run, answered, len(queued)):
            return {"wave": []}
        size = _wave_size(run, _LATER_WAVES)
        return {"wave": queued[:size], "queued": queued[size:]}
    room = max(0, (settings.max_paths or 0) - len(answered))
    # Every path's first valley comes before any path's second.
    forks = sorted(state["deferred"], key=lambda fork: (len(fork["ranks"]), fork["ranks"]))
    return {"wave": forks[:room], "deferred": Overwrite([])}


def first_wave(run: GCoTRun, stems: list[Stem]) -> Update:
    """Splits the branches into the `wave` that starts now and those that are `queued`."""
    is_early = _stops_early(run)
    size = _wave_size(run, FIRST_WAVE if is_early else len(stems))
    # Late branches do not fork: a fork is a worse vote than a new branch, and less independent.
    # Nor does a thought that may exit early, which a fork would only make twice as dear.
    forking = len(stems) if not is_early else 0 if exits_early(run) else size
    stems = [*stems[:forking], *({**stem, "is_late": True} for stem in stems[forking:])]
    return {"wave": stems[:size], "queued": stems[size:]}


def _wave_size(run: GCoTRun, usual: int) -> int:
    """Thoughts are long, and any one of them may end the search, so they go one at a time."""
    return run.settings.wave_size or (1 if exits_early(run) and _stops_early(run) else usual)


def paths_in_flight(settings: GCoTSettings) -> int:
    """Estimates how many branches of one question are decoded at a time."""
    usual = _LATER_WAVES if _early_stop(settings, Strategies()) else settings.k
    return min(settings.k, settings.wave_size or usual)


def _early_stop(settings: GCoTSettings, strategies: Strategies) -> bool:
    """Returns that setting. Unset, it holds unless the user has said which paths to decode."""
    if settings.early_stop is not None:
        return settings.early_stop
    is_ranked = how_paths_start(settings, strategies) in ("consecutive", "fibonacci")
    return is_ranked and not settings.max_paths


def _stops_early(run: GCoTRun) -> bool:
    return format_of(run.task).follows_reasoning and _early_stop(run.settings, run.strategies)


def _is_decided(run: GCoTRun, answered: Sequence[AnsweredDraft], left: int) -> bool:
    """Tells whether a thought is sure, or the leader is safe from the branches that are `left`."""
    if any(path.get("is_sure") and path["verifier_score"] in (None, 1) for path in answered):
        return True
    if exits_early(run):
        return _votes_ahead(run, answered, weighs_sureness=False) > 1
    lead = _votes_ahead(run, answered, weighs_sureness=run.settings.prior == "sure")
    return lead > run.settings.wave_margin * min(left, _BRANCHES_AHEAD)


def _votes_ahead(
    run: GCoTRun, answered: Sequence[AnsweredDraft], *, weighs_sureness: bool
) -> float:
    """Returns by how many votes the first answer leads. A branch and its forks have one vote."""
    question, paths = run.task["question"], sorted(answered, key=lambda path: path["ranks"])
    answers = Answers([path["answer"] for path in paths], run.strategies.embeddings, question)
    candidates = []
    for index, key in keys_of(group_answers(run.settings, format_of(run.task), answers)).items():
        path = paths[index]
        weight = sureness(question, path) if weighs_sureness else 1.0
        weight *= 1.0 if path["verifier_score"] is None else path["verifier_score"]
        candidates.append(Candidate(path, key, weight, voter=path["ranks"][0]))
    first, second, *_ = [*(group.weight for group in tally(candidates)), 0.0, 0.0]
    return first - second


def no_review() -> ValueError:
    return ValueError(
        "The graph lacks GCoTNodes.review, which sends the later branches. Put that node after "
        "'explore', with after_review as its router."
    )


def check_votable(answered: Sequence[AnsweredDraft]) -> None:
    """Refuses what only users' nodes can leave: no path, or one that would vote twice."""
    if not answered:
        raise ValueError("'answered' has no path to vote on: your nodes have dropped them all.")
    if len({(tuple(path["ranks"]), path["text"]) for path in answered}) < len(answered):
        raise ValueError(
            "'answered' holds a path twice, since LangGraph adds what a node returns to it. Add "
            "that node by with_node, or wrap your wiring in ReasoningGraph.of."
        )
