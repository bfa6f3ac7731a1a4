"""Spends by doubt: a few branches start, and more follow only while the vote is open."""

from collections.abc import Sequence

from ..runtime.state import Update
from ..voting.clusters import Answers
from .settings import GCoTSettings
from .state import AnsweredDraft, Stem
from .strategies import GCoTRun, how_paths_start
from .vote.weights import Weighing

# Each wave needs its own passes, so later ones are wider.
_FIRST_WAVE, _LATER_WAVES = 2, 3
_BRANCHES_AHEAD = 4


def stops_early(run: GCoTRun) -> bool:
    """Returns `early_stop`. Unset, it holds unless the user has said which paths to decode."""
    settings = run.settings
    if settings.early_stop is not None:
        return settings.early_stop
    is_ranked = how_paths_start(settings, run.strategies) in ("consecutive", "fibonacci")
    return (
        run.strategies.has_review and is_ranked and not (settings.max_paths or settings.wave_size)
    )


def paths_in_flight(settings: GCoTSettings) -> int:
    """Estimates how many branches of one question are decoded at a time."""
    is_whole = settings.ranks or settings.max_paths or settings.branching == "sampled"
    is_early = not is_whole if settings.early_stop is None else settings.early_stop
    return min(settings.k, settings.wave_size or (_LATER_WAVES if is_early else settings.k))


def first_wave(run: GCoTRun, stems: list[Stem], *, is_early: bool) -> Update:
    size = run.settings.wave_size or (_FIRST_WAVE if is_early else len(stems))
    # A fork is a worse vote than a new branch, and a less independent one.
    later: list[Stem] = [{**stem, "is_late": True} if is_early else stem for stem in stems[size:]]
    return {"wave": stems[:size], "queued": later}


async def next_wave(
    run: GCoTRun, weighing: Weighing, answered: Sequence[AnsweredDraft], queued: list[Stem]
) -> Update:
    """Sends on more of the queued branches, or none if the leader is safe."""
    settings = run.settings
    if await run.call(_lead, run, weighing, answered) > _safe_lead(settings, len(queued)):
        return {"wave": []}
    size = settings.wave_size or min(_LATER_WAVES, settings.keep_paths)
    return {"wave": queued[:size], "queued": queued[size:]}


def _safe_lead(settings: GCoTSettings, branches_left: int) -> float:
    return settings.wave_margin * min(branches_left, _BRANCHES_AHEAD)


def _lead(run: GCoTRun, weighing: Weighing, answered: Sequence[AnsweredDraft]) -> float:
    """Returns by how many votes the first answer leads. A branch and its forks have one."""
    question, paths = run.task["question"], sorted(answered, key=lambda path: path["ranks"])
    answers = Answers([path["answer"] for path in paths], run.strategies.embeddings, question)
    totals = [0.0, 0.0]
    for group in weighing.groups(answers):
        votes: dict[int, float] = {}
        for path in map(paths.__getitem__, group):
            checked = 1.0 if path["verifier_score"] is None else path["verifier_score"]
            vote = checked * weighing.vote(question, path)
            votes[path["ranks"][0]] = max(vote, votes.get(path["ranks"][0], 0.0))
        totals.append(sum(votes.values()))
    *_, second, first = sorted(totals)
    return first - second
