"""Goes once its importers have switched."""

from .tally import agreeing  # noqa: F401
