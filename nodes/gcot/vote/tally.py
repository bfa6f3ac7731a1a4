"""Counts the vote among finished paths. It needs neither a model nor a graph."""

import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats import AnswerFormat
from ...runtime.checks import checked_integer, checked_list, checked_score
from ...runtime.state import Update
from ...voting.clusters import Answers, Cluster
from ...voting.groups import Groups
from ...voting.selector.apply import applicable
from ...voting.selector.model import Selector
from ...voting.selector.vote import Vote
from ..state import AnsweredDraft, Path
from ..strategies import Strategies, how_paths_start
from .lineage import name_parents_as_forks, with_parents
from .weights import Weighing


@dataclass(frozen=True)
class Tally:
    """A counted vote."""

    paths: list[Path]
    clusters: list[Cluster]
    leaders: list[int]
    """For each cluster, the index of the path that stands for it."""
    ranking: list[int]
    """The indices of the clusters that may win, strongest first. The earlier one wins a tie."""
    is_relative: bool
    """Whether a cluster's confidence is its share of all weight, or else its weight."""
    question: str
    form: AnswerFormat
    selector: Selector | None

    @property
    def branch_count(self) -> int:
        return len({path["ranks"][0] for path in self.paths})

    def vote(self, place: int = 0) -> Vote:
        """Returns the vote with the cluster at `place` in the ranking as the winner."""
        ended = (i for i, path in enumerate(self.paths) if path["finish_reason"] != "dropped")
        best, backers, confidence = next(ended, 0), [], 0.0
        if self.clusters:
            winner = self.clusters[self.ranking[place]]
            best, backers = self.leaders[self.ranking[place]], winner["paths"]
            confidence = min(1.0, self._confidence(winner, self.paths[best]))
        # A fork that fits only because it stops early, as `[]` does, is not what the model meant.
        parent, is_verified = self.paths[best]["parent"], self.paths[best]["verifier_score"] == 1
        is_cut_off = parent is not None and self.paths[parent]["finish_reason"] == "length"
        is_stand_in = is_cut_off and not is_verified
        if self.form.must_be_whole and is_stand_in:
            best, backers, confidence = parent or 0, [], 0.0
        return Vote(self.question, self.paths, backers, best, confidence)

    def _confidence(self, winner: Cluster, leader: Path) -> float:
        if not self.is_relative:
            return winner["confidence"]
        # A score that all paths have would cancel out of the share.
        total, score = sum(one["confidence"] for one in self.clusters), leader["verifier_score"]
        return winner["confidence"] / total * (1.0 if score is None else score) if total else 0.0

    def result(self, place: int = 0) -> Update:
        """Returns GCoT's output keys for that vote."""
        vote = self.vote(place)
        best = self.paths[vote.leader]
        return {
            "answer": best["answer"] if vote.backers else self.form.fallback(best["text"]),
            "confidence": vote.confidence,
            "probability": self.selector and self.selector._probability(vote),
            "reasoning": best["text"],
            "best_path": vote.leader,
            "clusters": self.clusters,
            "paths": self.paths,
        }


async def count_votes(
    call: Callable[..., Awaitable[Any]],
    weighing: Weighing,
    strategies: Strategies,
    task: Mapping[str, Any],
    drafts: list[AnsweredDraft],
) -> Tally:
    """Scores and weighs the paths, clusters their answers, and ranks the clusters.

    `call` is `Run.call` or `call_blocking`. Of `task` it reads `question` and `answer_format`.
    """
    question, settings = task["question"], weighing.settings
    selector = applicable(strategies.selector, settings, task)
    ranker = selector if selector and selector._weighs_answers else None
    # The order of ranks puts a backtrack's forks in their parent's place.
    drafts, scored = sorted(drafts, key=lambda draft: draft["ranks"]), []
    for draft in drafts:
        scoring = strategies.scoring or weighing.confidence
        score = checked_score(
            await call(scoring, draft, drafts) if draft["answer"] else 0, "scoring"
        )
        scored.append({"confidence": score, "weight": score, "cluster": None, **draft})
    paths = with_parents(scored)
    await call(_weigh, ranker._weigh if ranker else weighing.weights, question, paths)
    answers = Answers([path["answer"] for path in paths], strategies.embeddings, question)
    if strategies.aggregation:
        groups = _checked_groups(await call(strategies.aggregation, paths), paths, answers)
    else:
        groups = await call(weighing.groups, answers)
    if how_paths_start(settings, strategies) not in ("sampled", "beam"):
        name_parents_as_forks(paths)

    async def leader_of(group: list[int]) -> int:
        if strategies.representative:
            index = await call(strategies.representative, [paths[member] for member in group])
            return group[checked_integer(index, 0, len(group) - 1, "The representative's index")]
        if settings.representative == "centroid" and settings.aggregation != "max_path":
            return await call(answers.nearest_centroid, group)
        if settings.representative == "first" and settings.aggregation != "max_path" and not ranker:
            return group[0]
        return max(group, key=lambda member: paths[member]["weight"])

    leaders, clusters, strengths = list[int](), list[Cluster](), list[float]()
    for group in groups:
        leaders.append(await leader_of(_best_verified(group, paths)))
        weights = [paths[member]["weight"] for member in group]
        strengths.append(max(weights) if settings.aggregation == "max_path" else sum(weights))
        for member in group:
            paths[member]["cluster"] = len(clusters)
        answer = paths[leaders[-1]]["answer"]
        clusters.append(Cluster(answer=answer, confidence=sum(weights), paths=group))  # Eq. 11
    verdicts = [_verdict(paths[leader]) for leader in leaders]
    best = max(verdicts, default=0)
    contenders = [index for index, verdict in enumerate(verdicts) if verdict == best]
    ranking = sorted(contenders, key=strengths.__getitem__, reverse=True)
    is_relative = bool(strategies.scoring) or weighing.is_relative(drafts)
    return Tally(paths, clusters, leaders, ranking, is_relative, question, weighing.form, selector)


def _weigh(weigh: Callable[..., list[float]], question: str, paths: list[Path]) -> None:
    for path, weight in zip(paths, weigh(question, paths), strict=True):
        checks = [c for c in (path["self_check"], path["verifier_score"]) if c is not None]
        path["weight"] = weight * math.prod(checks)


def _best_verified(group: list[int], paths: list[Path]) -> list[int]:
    """Narrows a cluster to the members that the verifier, if any, has scored highest."""
    scores = {member: paths[member]["verifier_score"] or 0.0 for member in group}
    best = max(scores.values())
    return [member for member in group if scores[member] == best]


def _verdict(path: Path) -> int:
    """Ranks a passed answer above a partly right one, and that above a rejected one."""
    score = path["verifier_score"]
    return 1 if score is None else (score > 0) + (score == 1)


def _checked_groups(given: object, paths: list[Path], answers: Answers) -> Groups:
    def answered(group: object) -> list[int]:
        members = checked_list(group, "aggregation")
        indices = (checked_integer(i, 0, len(paths) - 1, "A path's index") for i in members)
        return sorted(index for index in indices if index in answers.texts)

    groups = sorted(filter(None, map(answered, checked_list(given, "aggregation"))))
    if sorted(member for group in groups for member in group) != list(answers.texts):
        raise ValueError(f"aggregation must put each answered path in one group, not {given!r}.")
    return groups
