"""Prints a command's result or error, and ends it on a failure or Ctrl-C."""

import io
import os
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer
from pydantic import ValidationError
from rich.console import Console, RenderableType

from ..views.terminal import literal


def print_result(result: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page must not cost the result
    Console().print(result)


def hide_weight_loading_bars() -> None:
    """Hides transformers' loading bars. Download bars stay, since those can take minutes."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))


@contextmanager
def short_errors() -> Generator[None]:
    """Prints one line in place of a traceback, and exits with 2 for bad input or else 1."""
    try:
        yield
    except (typer.Exit, BrokenPipeError):
        raise  # Typer ends quietly, also when a reader such as `head` has left
    except Exception as error:
        is_bad_input = isinstance(error, ValueError)
        cause = str(error) if is_bad_input else f"{type(error).__name__}: {error}"
        if isinstance(error, ValidationError):
            cause = "; ".join(map(_describe, error.errors()))
        print_error(f"Error: {cause}")
        raise typer.Exit(2 if is_bad_input else 1) from error


def print_error(message: str) -> None:
    Console(stderr=True).print(literal(message, "red"), soft_wrap=True)


@contextmanager
def exit_on_interrupt(restore_terminal: Callable[[], object]) -> Generator[None]:
    """Makes Ctrl-C end the process at once, without waiting for a download or a pass."""

    def exit_now(*_: object) -> None:
        try:
            restore_terminal()
        finally:
            exit_as_interrupted()

    previous = signal.signal(signal.SIGINT, exit_now)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def exit_as_interrupted() -> NoReturn:
    os._exit(128 + signal.SIGINT)


def _describe(problem: Any) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    return f"Bad setting {problem['loc'][0]}={problem['input']!r}: {reason[0].lower()}{reason[1:]}"
