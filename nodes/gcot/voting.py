"""Counts the vote among finished paths. It needs neither a model nor a graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..answers.clustering import Answers, Cluster, Groups
from ..answers.formats import AnswerFormat, format_of
from ..runtime.checks import checked_integer, checked_list
from ..runtime.run import Call, call_blocking, run_blocking
from ..runtime.settings import changed
from ..runtime.state import Update
from ..selection.applying import applicable
from ..selection.selector import Selector
from ..selection.vote import Vote
from .lineage import name_parents_as_forks, with_parents
from .scoring import are_samples, score_paths
from .selector import PathSelector, selector_for
from .settings import GCoTSettings
from .state import AnsweredDraft, Path
from .strategies import Strategies, how_paths_start

_DRAFT_KEYS = AnsweredDraft.__annotations__.keys()


@dataclass(frozen=True)
class Tally:
    """A counted vote."""

    paths: list[Path]
    clusters: list[Cluster]
    leaders: list[int]
    """For each cluster, the index of the path that stands for it."""
    ranking: list[int]
    """The indices of the clusters that may win, strongest first. The earlier one wins a tie."""
    total: float
    """The weight that would be certainty."""
    question: str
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
            confidence = min(1.0, winner["confidence"] / self.total) if self.total else 0.0
        return Vote(
            question=self.question,
            candidates=self.paths,
            backers=backers,
            leader=best,
            confidence=confidence,
        )

    def result(self, place: int = 0) -> Update:
        """Returns GCoT's output keys for that vote."""
        vote = self.vote(place)
        best = self.paths[vote.leader]
        return {
            "answer": best["answer"] if vote.backers else best["text"].strip(),
            "confidence": vote.confidence,
            "probability": self.selector and self.selector._probability(vote),
            "reasoning": best["text"],
            "best_path": vote.leader,
            "clusters": self.clusters,
            "paths": self.paths,
        }


async def count_votes(
    call: Call,
    settings: GCoTSettings,
    strategies: Strategies,
    task: Mapping[str, Any],
    drafts: list[AnsweredDraft],
) -> Tally:
    """Scores and weighs the paths, clusters their answers, and ranks the clusters.

    Of `task` it reads the `question` and the `answer_format`.
    """
    question, form = task["question"], format_of(task)
    # The order of ranks puts a backtrack's forks in their parent's place.
    drafts = sorted(drafts, key=lambda draft: draft["ranks"])
    scores = await score_paths(call, settings, strategies, form, drafts)
    selector = applicable(strategies.selector, settings, task)
    is_learned = bool(selector and selector.ranker)
    weigh = selector._weigh if selector and is_learned else selector_for(form, settings)
    paths = await call(_weighed, weigh, question, drafts, scores)
    if is_learned and settings.representative == "first":
        settings = changed(settings, {"representative": "most_confident"})
    answers = Answers([path["answer"] for path in paths], strategies.embeddings, question)
    if strategies.aggregation:
        groups = _checked_groups(await call(strategies.aggregation, paths), paths, answers)
    else:
        groups = await call(_group, settings, form, answers)
    if how_paths_start(settings, strategies) not in ("sampled", "beam"):
        name_parents_as_forks(paths)

    leaders, clusters, strengths = list[int](), list[Cluster](), list[float]()
    for group in groups:
        accepted = _best_verified(group, paths)
        leaders.append(await _representative(call, settings, strategies, paths, answers, accepted))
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
    # A probability stands by itself. Any other weight means something only beside the rest.
    is_share = form.name in ("short", "code") or strategies.scoring or are_samples(settings, drafts)
    total = sum(cluster["confidence"] for cluster in clusters) if is_share else 1.0
    return Tally(paths, clusters, leaders, ranking, total, question, selector)


def vote_again(settings: GCoTSettings, strategies: Strategies, output: Mapping[str, Any]) -> Tally:
    """Repeats the vote on a stored output and its `question`, with other settings and no model."""
    drafts: Any = [{k: v for k, v in path.items() if k in _DRAFT_KEYS} for path in output["paths"]]
    return run_blocking(count_votes(call_blocking, settings, strategies, output, drafts))


def _weighed(
    selector: PathSelector, question: str, drafts: list[AnsweredDraft], scores: list[float]
) -> list[Path]:
    pairs = zip(drafts, scores, strict=True)
    paths = with_parents([{"confidence": s, "weight": s, "cluster": None, **d} for d, s in pairs])
    for path, weight in zip(paths, selector(question, paths), strict=True):
        checks = [c for c in (path["self_check"], path["verifier_score"]) if c is not None]
        path["weight"] = weight * math.prod(checks)
    return paths


def _best_verified(group: list[int], paths: list[Path]) -> list[int]:
    """Narrows a cluster to the members that the verifier, if any, has scored highest."""
    scores = {member: paths[member]["verifier_score"] or 0.0 for member in group}
    best = max(scores.values())
    return [member for member in group if scores[member] == best]


def _verdict(path: Path) -> int:
    """Ranks a passed answer above a partly right one, and that above a rejected one."""
    score = path["verifier_score"]
    return 1 if score is None else (score > 0) + (score == 1)


def _group(settings: GCoTSettings, form: AnswerFormat, answers: Answers) -> Groups:
    if form.name != "short":
        groups: Groups = []
        for index, text in answers.texts.items():
            same = (group for group in groups if form.same(answers.texts[group[0]], text))
            if home := next(same, None):
                home.append(index)
            else:
                groups.append([index])
        return groups
    if settings.aggregation in ("vote", "max_path"):
        return answers.group_equal()
    groups = answers.group_greedily(settings.tau, match_facts=settings.match_facts)
    if settings.aggregation in ("greedy", "judge"):
        return groups
    return answers.group_with_sklearn(settings.aggregation, len(groups), settings.seed)


def _checked_groups(given: object, paths: list[Path], answers: Answers) -> Groups:
    def answered(group: object) -> list[int]:
        members = checked_list(group, "aggregation")
        indices = (checked_integer(i, 0, len(paths) - 1, "A path's index") for i in members)
        return sorted(index for index in indices if index in answers.texts)

    groups = sorted(filter(None, map(answered, checked_list(given, "aggregation"))))
    if sorted(member for group in groups for member in group) != list(answers.texts):
        raise ValueError(f"aggregation must put each answered path in one group, not {given!r}.")
    return groups


async def _representative(
    call: Call,
    settings: GCoTSettings,
    strategies: Strategies,
    paths: list[Path],
    answers: Answers,
    group: list[int],
) -> int:
    if strategies.representative:
        index = await call(strategies.representative, [paths[member] for member in group])
        return group[checked_integer(index, 0, len(group) - 1, "The representative's index")]
    if settings.representative == "most_confident" or settings.aggregation == "max_path":
        return max(group, key=lambda member: paths[member]["weight"])
    if settings.representative == "centroid":
        return await call(answers.nearest_centroid, group)
    return group[0]
