"""Shows a result, a report or a run in progress as terminal text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..graphs.methods import METHODS
from ..nodes.formats.schema.faults import as_json
from .report import Report

# Control characters could move the cursor or retitle the window; the others reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_EXCERPT_CHARACTERS = 160

_LABEL_WIDTH = 18


def visible(text: str) -> str:
    """Spells out control characters as escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def literal(text: str, style: str = "") -> Text:
    """Makes text that is read neither as Rich markup nor as an escape sequence."""
    return Text(visible(text), style=style)


def one_line(text: str) -> str:
    return " ".join(text.split())


def path_name(ranks: Sequence[int]) -> str:
    return ".".join(map(str, ranks))


def render_result(result: Mapping[str, Any]) -> RenderableType:
    usage, tables = result["usage"], {"paths": _paths_table, "rounds": _rounds_table}
    figures = (
        f"Confidence {result['confidence']:.0%}; {usage['prompt_tokens']} prompt tokens, "
        f"{usage['generated_tokens']} generated"
    )
    if (probability := result.get("probability")) is not None:
        figures = f"Probability {probability:.0%}{', abstained' * result['abstained']}. {figures}"
    if saved := result.get("saved", {}).get("branches"):
        figures += f"; stopped early, skipping {saved} branches"
    if unsupported := result.get("unsupported"):
        figures += f". In no source: {', '.join(unsupported)}"
    return Group(
        Text.assemble(("Answer: ", "bold"), literal(result["answer"], "bold green")),
        literal(figures, "dim"),
        *([_fields_table(result["fields"])] if result.get("fields") else []),
        Text(),
        literal(result["reasoning"].strip()),
        tables[METHODS[result["decoded_by"]].picture](result),
    )


def render_report(report: Report) -> RenderableType:
    parts: list[RenderableType] = [literal(report.task, "bold")]
    for shown in report.tables:
        table = Table(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True)
        for index, header in enumerate(shown.headers):
            table.add_column(literal(header), justify="right" if index else "left", overflow="fold")
        for row in shown.rows:
            table.add_row(*map(literal, row))
        parts += [table, literal(shown.caption, "dim")]
    parts += map(literal, report.advice)
    return Group(*parts, *(literal(warning, "yellow") for warning in report.warnings), Text())


def _fields_table(fields: Mapping[str, Any]) -> Table:
    table = _table(["Field", "Confidence"], {"Value": 1, "Source": 1, "Next best": 1})
    for pointer, field in fields.items():
        others = [as_json(other["value"]) for other in field["alternatives"][:1]]
        texts = (as_json(field["value"]), field["source"] or "-", "".join(others))
        table.add_row(literal(pointer), f"{field['confidence']:.0%}", *map(_excerpt, texts))
    return table


def _paths_table(result: Mapping[str, Any]) -> Table:
    table = _table(["Path", "Weight", "Cluster"], {"Answer": 1, "Reasoning": 2})
    table.caption = (
        "* gave the answer; + hit the token limit; 5.2 is rank 5, backtracked to rank 2."
    )
    for index, path in enumerate(result["paths"]):
        is_best = index == result["best_path"]
        table.add_row(
            path_name(path["ranks"]) + "*" * is_best + "+" * (path["finish_reason"] == "length"),
            f"{path['weight']:.3f}",
            "-" if path["cluster"] is None else str(path["cluster"]),
            _cell("(dropped)" if path["finish_reason"] == "dropped" else path["answer"]),
            _cell(path["text"]),
            style="bold" if is_best else None,
        )
    return table


def _rounds_table(result: Mapping[str, Any]) -> Table:
    table = _table(["Round", "Kept"], {"Answer": 2, "Reasoning": 3, "Summary": 3})
    table.caption = f"Stopped by {result['stop_reason']}."
    for number, played in enumerate(result["rounds"], start=1):
        texts = (played["answer"], played["text"], played["summary"] or "")
        cells = (_excerpt(text) for text in texts)
        name = f"{number} {played.get('move', '')}".strip()
        table.add_row(name, str(played["rollback_to"]), *cells, end_section=True)
    return table


def _table(figures: Sequence[str], text_ratios: Mapping[str, int]) -> Table:
    table = Table(box=box.HORIZONTALS, expand=True, pad_edge=False, caption_justify="left")
    for header in figures:
        table.add_column(header, no_wrap=True)
    for header, ratio in text_ratios.items():
        table.add_column(header, ratio=ratio)
    return table


def _cell(text: str) -> Text:
    cell = literal(one_line(text))
    cell.no_wrap, cell.overflow = True, "ellipsis"
    return cell


def _excerpt(text: str) -> Text:
    excerpt = literal(one_line(text))
    excerpt.truncate(_EXCERPT_CHARACTERS, overflow="ellipsis")
    return excerpt


class Progress:
    """Displays the end of each text that is being written, from the graphs' token events."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._spinner = Spinner("dots", literal(f"Loading {model}"))
        self._texts: dict[tuple[int, ...] | str, tuple[str, str]] = {}

    def add(self, event: Mapping[str, Any]) -> str | None:
        """Returns a label when the event begins a new text."""
        if event.get("type") != "token":
            return None
        self._spinner.update(text=literal(f"Decoding with {self._model}"))
        if "path" in event:
            key, label = tuple(event["path"]), f"path {path_name(event['path'])}"
            self._texts.pop(key[:-1], None)  # forks take their parent's place
        else:
            key, label = f"{event['round']} {event['part']}", f"round {event['round']}"
            # Once a round has text, the paths of its search are no longer shown.
            self._texts = {k: shown for k, shown in self._texts.items() if isinstance(k, str)}
        if event["part"] != "reasoning":
            label += f" {event['part']}"
        old_label, text = self._texts.get(key, ("", ""))
        is_new = label != old_label
        self._texts[key] = (label, ("" if is_new else text) + event["text"])
        return label if is_new else None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self._spinner
        grid = Table.grid()
        grid.add_column(width=_LABEL_WIDTH, style="cyan", no_wrap=True)
        grid.add_column(no_wrap=True, style="dim")
        width = max(1, options.max_width - _LABEL_WIDTH)
        for label, text in list(self._texts.values())[-max(1, console.height - 3) :]:
            grid.add_row(label, _tail(text, width))
        yield grid


def _tail(text: str, width: int) -> Text:
    tail = literal(one_line(text)[-width:])
    while tail.cell_len > width:  # escapes and wide characters take more than one cell
        tail = tail[1:]
    return tail
