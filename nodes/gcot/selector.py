"""Decides how much each finished path's vote weighs. It needs neither a model nor a graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..answers.echoes import unused_numbers
from ..answers.formats import AnswerFormat
from ..decoding.valleys import geometric_mean
from .settings import GCoTSettings
from .state import Path

PathSelector = Callable[[str, Sequence[Path]], list[float]]
"""A pure function from a question and its scored paths to a weight for each path."""

_UNUSED_NUMBER_WEIGHT = 0.3


@dataclass(frozen=True)
class RuleSelector:
    """Weighs a path by its confidence, times the prior and the coverage that the settings name."""

    settings: GCoTSettings

    def __call__(self, question: str, paths: Sequence[Path]) -> list[float]:
        branches = sorted({path["ranks"][0] for path in paths})
        return [
            path["confidence"] * self._prior(question, path, branches.index(path["ranks"][0]) + 1)
            for path in paths
        ]

    def _prior(self, question: str, path: Path, place: int) -> float:
        settings, prior = self.settings, 1.0
        if "likely" in settings.prior:
            prior = geometric_mean(path["probs"]) ** settings.prior_power
        if "early" in settings.prior:
            prior /= math.sqrt(place)
        if settings.coverage:
            prior *= _UNUSED_NUMBER_WEIGHT ** min(2, unused_numbers(path["text"], question))
        return prior


def selector_for(form: AnswerFormat, settings: GCoTSettings) -> PathSelector:
    """Returns the settings' rules for a short answer, and a plainer weighing for other kinds."""
    if form.name == "short":
        return RuleSelector(settings)
    if form.must_be_whole:
        return by_probability
    # Among free texts the model's own leads, unless others agree with each other.
    return RuleSelector(GCoTSettings(prior="early"))


def by_probability(question: str, paths: Sequence[Path]) -> list[float]:
    """Weighs a path by its probability, but lets none outweigh the first by its length or kind.

    A fork gains by stopping sooner, and a reply is measured otherwise than a call.
    """

    def weight(path: Path) -> float:
        if path["parent"] is None:
            return min(path["confidence"], paths[0]["confidence"] or math.inf)
        parent = paths[path["parent"]]
        is_shorter = parent["answer"] and len(path["token_ids"]) < len(parent["token_ids"])
        return min(path["confidence"], parent["confidence"] if is_shorter else math.inf)

    return list(map(weight, paths))
