"""Fits a selector on stored runs, saves it, and says what to expect of it."""

from collections.abc import Sequence
from pathlib import Path

from ..experiments import fit_selector
from ..experiments.results import load_each_task
from ..nodes import Selector
from ..views.terminal import literal
from .console import print_result
from .writable import check_writable, files_of_runs


def fit_on(folders: Sequence[Path], method: str | None, *, out: Path, precision: float) -> None:
    check_writable(out, inputs=files_of_runs(folders))
    selector = fit_selector(load_each_task(*folders), method)
    advice = _advice(selector, precision)
    selector.save(out)
    print_result(literal(f"{selector}\n\n{advice}\nSaved {out}. Use it with --selector."))


def _advice(selector: Selector, precision: float) -> str:
    threshold, wanted = selector.threshold(precision), f"{100 * precision:g}%"
    known = selector.report.thresholds
    if threshold is None:
        best = max(known, key=lambda one: one.right_at_least)
        return (
            f"No threshold can promise a precision of {wanted}. The most is "
            f"{best.right_at_least:.0%}, at min_probability={best.min_probability}."
        )
    found = next(one for one in known if one.min_probability == threshold)
    if selector.by_field:
        return (
            f"For a precision of {wanted}, have a person check each field whose probability is "
            f"below {threshold}. That leaves {found.answered:.0%} of the fields unchecked, and at "
            f"least {found.right_at_least:.0%} of those are right."
        )
    return (
        f"For a precision of {wanted}, set min_probability={threshold}. It answers "
        f"{found.answered:.0%} of the questions, and at least {found.right_at_least:.0%} of those "
        "rightly."
    )
