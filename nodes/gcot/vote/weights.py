"""Says what a path's vote weighs, and which answers pool their weight. It needs no model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...decoding.valleys import geometric_mean
from ...formats import AnswerFormat
from ...text.echoes import unused_numbers
from ...voting.clusters import Answers
from ...voting.groups import Groups, grouped
from ..equations import path_confidence, span_align
from ..settings import GCoTSettings
from ..state import AnsweredDraft, Path
from ..stems import start_of
from .sureness import sureness

_UNUSED_NUMBER_WEIGHT = 0.3


@dataclass(frozen=True)
class Weighing:
    """The rules of a vote. These suit code and free text, where the whole path is the answer."""

    settings: GCoTSettings
    form: AnswerFormat

    def confidence(self, draft: AnsweredDraft, drafts: Sequence[AnsweredDraft]) -> float:
        """Scores a path that has an answer."""
        if self._are_samples(drafts):
            return 1.0  # a likelier answer is already drawn more often
        own = self.form.probability(draft["probs"], start_of(draft))
        return draft.get("evidence", {}).get("confidence", own)

    def weights(self, question: str, paths: Sequence[Path]) -> list[float]:
        """Favours early branches, so that the greedy text wins unless others agree."""
        return [path["confidence"] * (1 / _lateness(path, paths)) for path in paths]

    def vote(self, question: str, path: AnsweredDraft) -> float:
        """Says how much a path counts, from 0 to 1, toward ending the search."""
        return 1.0

    def groups(self, answers: Answers) -> Groups:
        return grouped(answers.texts, self.form.same)

    def is_relative(self, drafts: Sequence[AnsweredDraft]) -> bool:
        """Tells whether the winner's confidence is its share of all weight, or else its weight."""
        return self.form.is_voted_on or self._are_samples(drafts)

    def _are_samples(self, drafts: Sequence[AnsweredDraft]) -> bool:
        return self.settings.branching == "sampled" and not self.settings.ranks and len(drafts) > 1


class ByAnswer(Weighing):
    """The paper's rules and their variants, for an answer that is extracted from reasoning."""

    def confidence(self, draft: AnsweredDraft, drafts: Sequence[AnsweredDraft]) -> float:
        length, gaps = len(draft["token_ids"]), draft["answer_gaps"]
        match self.settings.scoring:
            case "length_gap":
                return path_confidence(length, max(len(d["token_ids"]) for d in drafts), gaps)
            case "gap":
                return path_confidence(length, length, gaps)
            case "count":
                return 1.0
        path = list(zip(draft["tokens"], draft["gaps"], strict=True))
        answer = list(zip(draft["answer_tokens"], gaps, strict=True))
        return span_align(path, answer, mean=self.settings.scoring == "span_align_mean")

    def weights(self, question: str, paths: Sequence[Path]) -> list[float]:
        """Multiplies each path's confidence by the `prior` and `coverage` of the settings."""

        def prior(path: Path) -> float:
            settings, prior = self.settings, 1.0
            if "likely" in settings.prior or settings.prior == "sure":
                prior = geometric_mean(path["probs"]) ** settings.prior_power
            if "early" in settings.prior:
                prior /= _lateness(path, paths)
            if settings.coverage:
                prior *= _UNUSED_NUMBER_WEIGHT ** min(2, unused_numbers(path["text"], question))
            return prior

        return [path["confidence"] * prior(path) * self.vote(question, path) for path in paths]

    def vote(self, question: str, path: AnsweredDraft) -> float:
        return sureness(question, path) if self.settings.prior == "sure" else 1.0

    def groups(self, answers: Answers) -> Groups:
        settings = self.settings
        if settings.aggregation in ("vote", "max_path"):
            return answers.group_equal()
        groups = answers.group_greedily(settings.tau, match_facts=settings.match_facts)
        if settings.aggregation in ("greedy", "judge"):
            return groups
        return answers.group_with_sklearn(settings.aggregation, len(groups), settings.seed)


class ByProbability(Weighing):
    """The rules for labels, objects and calls, each of which has a probability of its own."""

    def weights(self, question: str, paths: Sequence[Path]) -> list[float]:
        """Weighs a path by its probability, with two caps.

        A shorter fork weighs no more than its parent, since stopping sooner raises a probability.
        A path with no parent weighs no more than the first, as replies and calls differ in scale.
        """

        def cap(path: Path) -> float:
            if path["parent"] is None:
                return paths[0]["confidence"] or math.inf
            parent = paths[path["parent"]]
            is_shorter = parent["answer"] and len(path["token_ids"]) < len(parent["token_ids"])
            return parent["confidence"] if is_shorter else math.inf

        return [min(path["confidence"], cap(path)) for path in paths]


def _lateness(path: Path, paths: Sequence[Path]) -> float:
    """Returns the square root of the place of the path's branch among all branches."""
    return math.sqrt(len({p["ranks"][0] for p in paths if p["ranks"][0] <= path["ranks"][0]}))
