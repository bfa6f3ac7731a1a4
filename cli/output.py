"""Keeps a command's terminal output tidy."""

import io
import sys

from rich.console import Console, RenderableType


def print_result(result: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page must not cost the result
    Console().print(result)


def hide_weight_loading_bars() -> None:
    """Hides transformers' loading bars. Download bars stay, since those can take minutes."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
