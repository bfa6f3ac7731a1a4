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
from ..nodes.voting.candidate import is_a_repeat
from . import sources, tokens, tree, vote
from .chart import confidence_curves, cost_chart
from .report import COSTS, Comparison, Report, describe
from .terminal import visible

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
    """Draws a graph's output, or `Results`."""
    if isinstance(result, Comparison):
        return show_reports([describe(result)])
    if isinstance(result, Mapping) and (page := picture_of(result)):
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


def picture_of(result: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> Page | None:
    """Draws a graph's output, with how its vote has moved since the one `before` a fork."""
    output = upgraded_output(result)
    method = METHODS.get(output.get("decoded_by", ""))
    if not (method and output.get(method.picture)):
        return None
    drawn = _render(
        "picture",
        result=output,
        picture=method.picture,
        question=output.get("question") or output.get("prepared_task", {}).get("question"),
        vote=vote.standings(output),
        before=before and vote.standings(before),
    )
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
    drawing = (tokens.path_texts, tokens.branch_html, tokens.round_html, tokens.shortened)
    filters = (*drawing, tree.grow, sources.marked_sources, as_json)
    environment.filters.update({one.__name__: one for one in filters}, percent="{:.0%}".format)
    environment.tests.update(repeat_among=is_a_repeat)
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
        page = picture_of(report.run.result(row.method, row.id))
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
