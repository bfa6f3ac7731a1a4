"""Builds graphs from the values of `--method` and `--set`."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..graphs.baselines import BASELINES
from ..graphs.methods import method_named
from ..graphs.reasoning_graph import ReasoningGraph
from ..llm_backends import Backend
from ..nodes import Selector

if TYPE_CHECKING:
    from ..experiments import Task

_WORD = re.compile(r'[\w-]+=(?P<json>["\[{])\S*|\S+')


def create_graph(
    method: str, backend: Backend, assignments: Sequence[str], selector: Path | None = None
) -> ReasoningGraph[Any]:
    values = parse_assignments(assignments, "--set")
    return _create(method, backend, values, None, selector)


def create_graphs(
    methods: Sequence[str],
    backend: Backend,
    assignments: Sequence[str],
    task: "Task | None",
    selector: Path | None = None,
) -> dict[str, ReasoningGraph[Any]]:
    """Builds a graph for each `--method`, from the shared settings that it has and its own.

    A baseline or a published method gets the shared selector only if that was fitted on it.
    """
    loaded = selector and Selector.load(selector)
    shared = parse_assignments(assignments, "--set")
    graphs: dict[str, ReasoningGraph[Any]] = {}
    known: dict[str, object] = {}
    for given in methods:
        if (name := given.strip()) in graphs:
            raise ValueError(f"--method {name!r} is given twice.")
        method, *own = split_words(name) or [""]
        fields = method_named(method).settings.model_fields
        values = {key: value for key, value in shared.items() if key in fields}
        own = parse_assignments(own, "--method")
        its_selector = own.pop("selector", loaded if loaded and _suits(loaded, method) else None)
        graphs[name] = _create(method, backend, values | own, task, its_selector)
        if fixed := sorted(own.keys() & graphs[name].fixed.keys()):
            raise ValueError(f"{method} fixes {fixed[0]}. To vary it, start from gcot.")
        known |= fields
    check_names(shared, list(known))
    if loaded and not any(graph._given["selector"] for graph in graphs.values()):
        raise ValueError(
            f"The selector was fitted on {loaded.method}, which is not among the methods. To "
            "give it to another, use --method 'METHOD selector=FILE'."
        )
    return graphs


def _suits(selector: Selector, name: str) -> bool:
    method = method_named(name)
    return name == selector.method or not (
        method.is_published or method.needs_gold or name in BASELINES
    )


def split_words(text: str) -> list[str]:
    """Splits text at spaces, but not inside a JSON value."""
    words, end = [], 0
    while word := _WORD.search(text, end):
        end = word.end()
        if word["json"]:
            try:
                _, end = json.JSONDecoder().raw_decode(text, word.start("json"))
            except ValueError:
                raise ValueError(f"In {text!r}, {word[0]!r} does not begin valid JSON.") from None
        words.append(text[word.start() : end])
    return words


def parse_assignments(assignments: Sequence[str], flag: str) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"{flag} takes NAME=VALUE, not {assignment!r}.")
        values[name.strip().replace("-", "_")] = _parse_value(value)
    return values


def _create(
    name: str, backend: Backend, values: Mapping[str, Any], task: "Task | None", selector: object
) -> ReasoningGraph[Any]:
    method = method_named(name)
    check_names(values, list(method.settings.model_fields))
    settings = method.make_settings(**values)
    options = {"selector": selector} if selector else {}
    if not method.needs_gold:
        return method.create(backend, settings, **options)
    if task is None:
        raise ValueError(f"{name} needs gold answers, so only `backtrail eval` has it.")
    return method.create(backend, settings, **options, verifier=task.gold_verifier())


def check_names(values: Mapping[str, object], names: list[str]) -> None:
    for name in values:
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(names)}."
            raise ValueError(f"Unknown setting {name!r}. {hint}")


def _parse_value(value: str) -> object:
    """Reads lists, objects and quoted strings as JSON. Pydantic reads numbers from text."""
    if value.startswith(('"', "[", "{")) or value == "null":
        try:
            return json.loads(value)
        except ValueError:
            pass
    return value
