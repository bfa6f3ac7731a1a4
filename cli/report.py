"""Turns stored runs into tables, a spreadsheet and a page."""

from collections.abc import Sequence
from pathlib import Path

from ..experiments import Results
from ..experiments.results import load_each_task
from ..views.page import show_reports
from ..views.report import describe
from ..views.terminal import render_report
from .console import hide_weight_loading_bars, print_result
from .methods import parse_assignments, split_words
from .writable import check_writable, files_of_runs, selectors_in


def report_on(
    folders: Sequence[Path],
    rescorings: Sequence[str],
    *,
    baseline: str | None,
    metric: str | None,
    csv: Path | None,
    html: Path | None,
) -> None:
    check_writable(csv, html, inputs=[*files_of_runs(folders), *selectors_in(rescorings)])
    runs = load_each_task(*folders)
    if csv and len(runs) > 1:
        raise ValueError(f"--csv takes one task, and the folders hold {len(runs)}.")
    for rescoring in rescorings:
        hide_weight_loading_bars()
        runs = [_rescored(run, rescoring) for run in runs]
    reports = []
    for run in runs:
        reports.append(describe(run, metric=metric, baseline=baseline))
        print_result(render_report(reports[-1]))
    if csv:
        runs[0].to_csv(csv)
    if html:
        show_reports(reports).save(html)


def _rescored(run: Results, rescoring: str) -> Results:
    """Applies one `--rescore`, to the method with the longest name that it starts with."""
    names = [name for name in run.methods if rescoring.startswith(f"{name} ")]
    if not names:
        raise ValueError(
            f"--rescore takes one of {list(run.methods)} and then settings, not {rescoring!r}."
        )
    method = max(names, key=len)
    changes = parse_assignments(split_words(rescoring.removeprefix(method)), "--rescore")
    if own := sorted(changes.keys() & {"name", "embeddings"}):
        raise ValueError(f"{own[0]} can be given only in Python.")
    return run.rescore(method, name=rescoring, **changes)
