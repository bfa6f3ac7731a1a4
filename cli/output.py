"""Checks the files that a command will write, and keeps its terminal output tidy."""

import io
import os
import sys
from pathlib import Path

from rich.console import Console, RenderableType


def print_result(result: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page must not cost the result
    Console().print(result)


def check_writable(*paths: Path | None) -> None:
    """Refuses a path that cannot be written, before the work that would be lost."""
    for path in (path.expanduser() for path in paths if path):
        if path.is_dir():
            raise ValueError(f"Cannot write to {path}: it is a folder.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write to {path}: there is no folder {path.parent}.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write to {path}: permission is denied.")


def hide_weight_loading_bars() -> None:
    """Hides transformers' loading bars. Download bars stay, since those can take minutes."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
