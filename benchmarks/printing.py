"""Formats the benchmarks' estimates."""

from backtrail.experiments.intervals import Estimate


def points(estimate: Estimate) -> str:
    """Writes an estimate out of 100, with its interval."""
    return "{:.1f} [{:.1f}, {:.1f}]".format(*(100 * value for value in estimate))
