"""Upgrades runs that earlier releases stored. No other module here knows an older format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..graphs.methods import METHODS
from ..graphs.outputs import up_to_date
from ..llm_backends.common.identity import same_model
from ..nodes.runtime.settings import Settings, recorded
from ..nodes.runtime.upgrade import before_adaptive, earlier_defaults, upgraded_settings
from .store import Method, Section, read_sections, run_files


def load_sections(folders: Iterable[Path]) -> list[Section]:
    """Reads the runs in these folders, as this release would have stored them."""
    sections = [one for f in folders for path in run_files(f) for one in read_sections(path)]
    full_names = _full_model_names(sections)
    for _, header, rows in sections:
        for method in header["methods"].values():
            method.setdefault("own_seeds", False)
            for graph in _with_inner_graphs(method):
                family = "gcot" if "branching" in graph["settings"] else "recroll"
                graph.setdefault("family", family)
                graph["settings"] = upgraded_settings(graph["settings"])
                graph["model"] = full_names.get(graph["model"], graph["model"])
        for row in rows:
            row["result"] = row["result"] and up_to_date(row["result"])
    return sections


def resumed_settings(settings: Settings, stored: Method) -> dict[str, Any]:
    """Returns the earlier defaults that a stored method began with, and must continue with."""
    oldest = {} if stored["own_seeds"] else before_adaptive(settings)
    return oldest | earlier_defaults(settings, stored["settings"])


def comparable(stored: Method, new: Method) -> tuple[Method, Method]:
    """Returns both methods without the differences that come only from the age of one.

    An older run names its model in less detail. It also lacks the settings that were added since,
    each of which is taken to match the default or the paper's value.
    """
    if same_model(stored["model"], new["model"]):
        stored = {**stored, "model": new["model"]}
    return _with_added_settings(stored, new), _with_added_settings(new, stored)


def _with_added_settings(method: Method, other: Method) -> Method:
    if method["family"] not in METHODS:
        return method
    kind: Any = METHODS[method["family"]].settings
    defaults, paper = recorded(kind()), recorded(getattr(kind, "paper", kind)())
    as_in_paper = {k: v for k, v in other["settings"].items() if (k, v) in paper.items()}
    return {**method, "settings": defaults | as_in_paper | method["settings"]}


def _with_inner_graphs(method: Method) -> Iterator[Method]:
    """Yields the method, and any graph among its functions, such as RecRoll's `generate`."""
    yield method
    for function in method["functions"].values():
        if isinstance(function, dict):
            yield from _with_inner_graphs(function)


def _full_model_names(sections: list[Section]) -> dict[str, str]:
    """Maps a model's older name to the more detailed one under which its run was continued."""
    answered: dict[str, set[object]] = defaultdict(set)
    for _, header, rows in sections:
        for row in rows:
            if row["error"] is None:
                model = header["methods"][row["method"]]["model"]
                answered[model].add((header["task"]["source"], row["method"], row["id"]))
    names = {}
    for old, done in answered.items():
        later = [new for new in answered if same_model(old, new) and done.isdisjoint(answered[new])]
        if len(later) == 1:
            names[old] = later[0]
    return names
