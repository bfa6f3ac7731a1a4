"""Draws a result or a run as one HTML page, with no script and nothing to fetch."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..graphs.methods import METHODS
from ..graphs.outputs import up_to_date
from ..nodes.formats.schema.faults import as_json
from ..nodes.runtime.files import replacing
from . import chart, curves, tree
from .budgets import COSTS
from .questions import list_questions
from .report import Comparison, Report, describe
from .terminal import path_name, visible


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
    def draw(result: Mapping[str, Any]) -> str:
        return Markup(page._body) if (page := _picture(result)) else ""

    parts = (
        _render(
            "run",
            report=report,
            charts=filter(None, (chart.lay_out(report.points, cost) for cost in COSTS)),
            is_a_file=False,
            curves=curves.lay_out(report),
            listing=list_questions(report, draw, share=1 / len(reports)),
        )
        for report in reports
    )
    return Page("Comparison", "".join(parts))


def chart_file(report: Report, cost: str) -> str:
    """Returns a report's chart of score against seconds or tokens, as the text of an SVG file."""
    return _render("chart", report=report, chart=chart.lay_out(report.points, cost), is_a_file=True)


def _picture(result: Mapping[str, Any]) -> Page | None:
    output = up_to_date(result)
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
    environment.filters["path_name"] = path_name
    environment.filters["as_json"] = as_json
    return environment
