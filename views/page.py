"""Draws a result or a run as one HTML page, with no script and nothing to fetch."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..graphs.methods import METHODS
from ..nodes.formats.schema.faults import as_json
from ..nodes.runtime.files import replacing
from ..nodes.runtime.upgrade import upgraded_output
from . import tree
from .chart import confidence_curves, cost_chart
from .report import COSTS, Comparison, Report, describe
from .terminal import path_name, visible

MAX_ANSWERS = 20_000
MAX_PICTURE_CHARACTERS = 5_000_000


class Page:
    """A page is self-contained HTML, which a notebook displays and `save` writes."""

    def __init__(self, title: str, body: str) -> None:
        self._title, self._body = title, body

    def save(self, path: str | os.PathLike[str]) -> None:
        document = _render("document", title=self._title, body=Markup(self._repr_html_()))
        with replacing(path) as draft:
            draft.write_text(document, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Page {self._title!r}: display it in a notebook, or call .save(path)>"

    def _repr_html_(self) -> str:
        return _render("fragment", body=Markup(self._body))


def show(result: Mapping[str, Any] | Comparison) -> Page:
    """Draws a graph's output, with its `question` if it has one, or `Results`."""
    if isinstance(result, Comparison):
        return show_reports([describe(result)])
    if isinstance(result, Mapping) and (page := _picture(result)):
        return page
    found = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
    raise TypeError(
        f"show takes a graph's output, with its paths or rounds, or Results, not {found}."
    )


def show_reports(reports: Sequence[Report]) -> Page:
    parts = (
        _render(
            "run",
            report=report,
            charts=filter(None, (cost_chart(report.points, cost) for cost in COSTS)),
            is_a_file=False,
            curves=confidence_curves(report),
            listing=_list_questions(report, MAX_PICTURE_CHARACTERS / len(reports)),
        )
        for report in reports
    )
    return Page("Comparison", "".join(parts))


def chart_file(report: Report, cost: str) -> str:
    """Returns a report's chart of score against seconds or tokens, as the text of an SVG file."""
    return _render("chart", report=report, chart=cost_chart(report.points, cost), is_a_file=True)


def _picture(result: Mapping[str, Any]) -> Page | None:
    output = upgraded_output(result)
    method = METHODS.get(output.get("decoded_by", ""))
    if not (method and method.picture in output):
        return None
    root = tree.grow(output["paths"]) if method.picture == "paths" else None
    drawn = _render(method.picture, result=output, picture=method.picture, root=root)
    return Page(method.picture.title(), drawn)


def _render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(path_name=path_name, as_json=as_json, shortened=_shortened)
    return environment


def _list_questions(report: Report, room: float) -> dict[str, Any]:
    """Lists the questions with each method's answer, and as many pictures as fit in `room`."""
    table = report.run.to_pandas(metric=report.metric_key).fillna({"error": ""})
    ids = sorted(set(table.id))
    listed = ids[: max(1, MAX_ANSWERS // len(report.summary))]
    rows = list(table[table.id.isin(listed)].itertuples())
    answered = sorted((row for row in rows if not row.error), key=lambda row: (row.score, row.id))
    pictures = {}
    for row in answered:
        page = _picture(report.run.result(row.method, row.id))
        picture = Markup(page._body if page else "")
        if (room := room - len(picture)) < 0:
            break
        pictures[row.method, row.id] = picture

    notes = ["Click an answer to see how it was reached."]
    if len(pictures) < len(answered):
        notes.append(
            f"There is room for {len(pictures):,} of {len(answered):,} pictures, lowest scores "
            "first. For any other, use show(results.result(method, id))."
        )
    if len(listed) < len(ids):
        notes.append(f"These are the first {len(listed):,} of {len(ids):,}. The CSV file has all.")
    return {"rows": rows, "pictures": pictures, "notes": notes}


def _shortened(text: str, limit: int) -> str:
    """Shortens a text by cutting out its middle, since a question follows its passage."""
    return text if len(text) <= limit else f"{text[: limit // 4]} … {text[-3 * limit // 4 :]}"
