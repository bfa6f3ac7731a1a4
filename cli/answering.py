"""Runs a graph on one question. Progress goes to standard error, the result to standard output."""

import io
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from rich.console import Console
from rich.live import Live

from ..graphs.reasoning_graph import ReasoningGraph
from ..views.progress import Progress
from ..views.terminal import literal, render_result
from .errors import exit_on_interrupt


def answer(graph: ReasoningGraph[Any], question: str, *, model: str, as_json: bool) -> None:
    with redirect_stdout(sys.stderr):
        result = _run_with_progress(graph, question, model)
    if as_json:
        print(json.dumps(result))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a legacy code page must not cost the result
    Console().print(render_result(result))


def _run_with_progress(graph: ReasoningGraph[Any], question: str, model: str) -> dict[str, Any]:
    console, progress = Console(stderr=True), Progress(model)
    live = Live(progress, console=console, transient=True, refresh_per_second=4)
    result: dict[str, Any] = {}
    with exit_on_interrupt(live.stop):
        try:
            if console.is_terminal:
                live.start(refresh=True)
            _hide_weight_loading_bars()
            for mode, chunk in graph.stream(
                {"question": question},
                stream_mode=["custom", "values"],
                output_keys=graph.output_channels,
            ):
                if mode == "values":
                    result = chunk
                elif (label := progress.add(chunk)) and not console.is_terminal:
                    console.print(literal(f"Decoding {label}"))
        finally:
            live.stop()
    return {key: value for key, value in result.items() if key != "messages"}


def _hide_weight_loading_bars() -> None:
    """Download bars stay, since those can take minutes."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
