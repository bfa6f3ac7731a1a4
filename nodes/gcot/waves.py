# ruff: noqa: ANN001, ANN201
"""Goes once its importers have switched."""

from . import review
from .review import paths_in_flight  # noqa: F401

stops_early = bool


def first_wave(run, stems, *, is_early):
    return review.first_wave(run, stems)
