"""Upgrades runs that earlier releases stored. No other module here knows an older format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..graphs.fingerprint import same_fingerprint
from ..graphs.methods import METHODS
from ..llm_backends.common.identity import same_model
from ..nodes.recroll.settings import RecRollSettings
from ..nodes.runtime.settings import MAX_EXAMPLES, Settings, recorded
from ..nodes.runtime.upgrade import (
    before_adaptive,
    earlier_defaults,
    upgraded_output,
    upgraded_settings,
)
from .store import Method, Row, Section, TaskHeader, read_sections, run_files
from .tasks.task import Task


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
            row["result"] = row["result"] and upgraded_output(row["result"])
            method = header["methods"][row["method"]]
            if row["result"] and _wording_chose_the_policy(method, row["result"]):
                method["settings"]["traceback"] = "start"
    return sections


def resumed_settings(settings: Settings, stored: Method) -> dict[str, Any]:
    """Returns the earlier defaults that a stored method began with, and must continue with."""
    oldest = {} if stored["own_seeds"] else before_adaptive(settings)
    if _has_only_wording(recorded(settings)) and stored["settings"].get("traceback") == "start":
        oldest["traceback"] = "start"
    then = stored["settings"]
    if "max_examples" not in then and len(then.get("examples", ())) > settings.max_examples:
        oldest["max_examples"] = MAX_EXAMPLES  # every prompt showed them all
    return oldest | earlier_defaults(settings, stored["settings"])


def comparable(stored: Method, new: Method) -> tuple[Method, Method]:
    """Returns both methods without the differences that come only from the age of one.

    An older run names its model in less detail, and fingerprints functions in another way. It also
    lacks the settings that were added since, which may now be at their default or paper's value.
    """
    old = stored["functions"]
    same = {stage: f for stage, f in new["functions"].items() if _same_function(old.get(stage), f)}
    stored = {**stored, "functions": old | same}
    if same_model(stored["model"], new["model"]):
        stored = {**stored, "model": new["model"]}
    return _with_added_settings(stored, new), _with_added_settings(new, stored)


def is_same_custom_task(task: Task, stored: TaskHeader, rows: Iterable[Row]) -> bool:
    """Tells whether a run was of this task, though its metric may be fingerprinted another way."""
    if task._scorer_id is None or stored["metric"] != task.metric:
        return False
    if "scorer" in stored:
        return same_fingerprint(stored["scorer"], task._scorer_id)
    # An older run stored only a hash of the questions and the metric together.
    asked = {example.id: (example.question, example.answers) for example in task}
    shared = [row for row in rows if row["id"] in asked]
    return bool(shared) and all(asked[r["id"]] == (r["question"], r["answers"]) for r in shared)


def _wording_chose_the_policy(method: Method, result: dict[str, Any]) -> bool:
    """Tells whether a summary's wording selected a result's policy, as it no longer does."""
    given, policy = method["functions"].keys(), result.get("algorithm")
    would_repair = given & {"verifier", "generate"} == {"verifier"}
    is_unexplained = policy in (None, "summarising") or (
        policy == "whole" and would_repair and result["answer_format"] != "labels"
    )
    has_own_loop = method["settings"].get("feedback") or given & {"traceback", "feedback"}
    return is_unexplained and not has_own_loop and _has_only_wording(method["settings"])


def _has_only_wording(settings: dict[str, Any]) -> bool:
    """Tells whether the summary's wording is changed and `traceback` unset, which meant "start"."""
    fields, names = RecRollSettings.model_fields, {"summary_prompt", "summary_template"}
    is_worded = any(settings[name] != fields[name].default for name in names & settings.keys())
    return is_worded and settings.get("traceback") is None


def _same_function(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same_function, first, second))
    return isinstance(first, str) and isinstance(second, str) and same_fingerprint(first, second)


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
