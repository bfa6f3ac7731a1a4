"""Tells the user of a long job how it is going."""

import logging
import sys

from tqdm import tqdm

_log = logging.getLogger(__name__)


def tell(message: str, *, progress: bool) -> None:
    """Writes a line above the progress bars, or logs it if there are none."""
    if progress:
        tqdm.write(message, file=sys.stderr)
    else:
        _log.info("%s", message)


def about(seconds: float) -> str:
    """Words a duration as roughly as it can be known."""
    if (minutes := round(seconds / 60)) < 2:
        return "a minute or so"
    return f"about {minutes} minutes" if minutes < 120 else f"about {round(minutes / 60)} hours"
