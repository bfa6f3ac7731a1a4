"""Runs a graph on one question. Progress goes to standard error, the result to standard output."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from ..graphs.reasoning_graph import ReasoningGraph
from ..nodes.prompt.encode import MAX_CHARACTERS
from ..nodes.prompt.saved_text import decode, plain
from ..views import show
from ..views.terminal import Progress, literal, render_result
from .console import exit_on_interrupt, hide_weight_loading_bars, print_result

_MAX_BYTES = 4 * MAX_CHARACTERS


def read_question(argument: str | None, encoding: str | None) -> str:
    if argument is None and sys.stdin.isatty():
        raise ValueError("There is no question: give it as an argument or on standard input.")
    question = _read_standard_input(encoding) if argument in (None, "-") else argument
    if not question.strip():
        raise ValueError("The question is empty.")
    return question


def _read_standard_input(encoding: str | None) -> str:
    data = sys.stdin.buffer.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"The question is too long: standard input has over {_MAX_BYTES} bytes.")
    return plain(decode(data, "Standard input", encoding))


def answer(
    graph: ReasoningGraph[Any], question: str, *, model: str, as_json: bool, html: Path | None
) -> None:
    with redirect_stdout(sys.stderr):
        result = _run_with_progress(graph, question, model)
    try:
        if html:
            show({"question": question, **result}).save(html)
    finally:
        if as_json:
            print(json.dumps(result))
        else:
            print_result(render_result(result))


def _run_with_progress(graph: ReasoningGraph[Any], question: str, model: str) -> dict[str, Any]:
    console, progress = Console(stderr=True), Progress(model)
    live = Live(progress, console=console, transient=True, refresh_per_second=4)
    result: dict[str, Any] = {}
    with exit_on_interrupt(live.stop):
        try:
            if console.is_terminal:
                live.start(refresh=True)
            hide_weight_loading_bars()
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
