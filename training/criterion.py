"""Trains the criterion beside the rewards, without letting it take over or give up."""

import random
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from statistics import mean

import torch
from torch.nn.utils import get_total_norm

from .rows import Check, Row

_ACCEPTED, _RIGHT = "criterion/accepted", "criterion/right"
_STEPS_TO_COLLAPSE = 8
_LEAST_MISJUDGED = 0.1


def balanced(checks: Sequence[Check], rng: random.Random) -> list[Row]:
    """Takes as many right answers as wrong ones, so that always saying the same gains nothing."""
    classes = [[one.row for one in checks if one.is_right == truth] for truth in (True, False)]
    return [row for rows in classes for row in rng.sample(rows, min(map(len, classes)))]


@contextmanager
def limited(weights: Iterable[torch.Tensor], share: float) -> Generator[dict[str, float]]:
    """Shortens the gradient that is added inside to `share` of the length of the one before.

    Every row of a log loss pulls one way, while those of the rewards mostly cancel, so no fixed
    weight would suit all models. The dict is given both lengths, as they were.
    """
    before = [(weight, weight.grad) for weight in weights if weight.grad is not None]
    for weight, _ in before:
        weight.grad = None
    lengths: dict[str, float] = {}
    yield lengths
    added = [weight.grad for weight, _ in before if weight.grad is not None]
    lengths["rewards"] = float(get_total_norm([gradient for _, gradient in before]))
    lengths["criterion"] = float(get_total_norm(added))
    scale = min(1.0, share * lengths["rewards"] / max(lengths["criterion"], 1e-12))
    for weight, gradient in before:
        weight.grad = gradient if weight.grad is None else gradient.add_(weight.grad, alpha=scale)


def verdicts(checks: Sequence[Check], min_confidence: float) -> dict[str, float]:
    """Returns, for a step's log, the shares of answers that were accepted and that were right."""
    if not checks:
        return {}
    yes = [one.probability if one.is_right else 1 - one.probability for one in checks]
    return {
        _ACCEPTED: mean(one >= min_confidence for one in yes),
        _RIGHT: mean(one.is_right for one in checks),
    }


def collapse(log: Sequence[Mapping[str, float]]) -> str | None:
    """Describes a criterion that once told answers apart, and now says the same of them all."""
    steps = [entry for entry in log if _ACCEPTED in entry]
    earlier, latest = steps[:-_STEPS_TO_COLLAPSE], steps[-_STEPS_TO_COLLAPSE:]
    if not any(0 < entry[_ACCEPTED] < 1 for entry in earlier):
        return None
    accepted, right = (mean(entry[name] for entry in latest) for name in (_ACCEPTED, _RIGHT))
    if 0 < accepted < 1 or abs(accepted - right) < _LEAST_MISJUDGED:
        return None
    return (
        f"the criterion has {'accepted' if accepted else 'rejected'} every answer for "
        f"{_STEPS_TO_COLLAPSE} steps, though {right:.0%} were right"
    )
