"""From `--method` and `--set` to a graph."""

import difflib
import json
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from ..graphs import GCoTSettings, RecRollSettings, create_baseline, create_gcot, create_recroll
from ..graphs.baselines import BASELINES
from ..graphs.reasoning_graph import ReasoningGraph
from ..graphs.recroll import create_recroll_gcot
from ..llm_backends import Backend
from ..nodes.settings import S

_METHODS = ("gcot", "recroll", "recroll_gcot", *BASELINES)


def create_graph(method: str, backend: Backend, assignments: Sequence[str]) -> ReasoningGraph[Any]:
    match method:
        case "gcot":
            return create_gcot(backend, _parse_settings(GCoTSettings, assignments))
        case "recroll":
            return create_recroll(backend, _parse_settings(RecRollSettings, assignments))
        case "recroll_gcot":
            return create_recroll_gcot(backend, _parse_settings(RecRollSettings, assignments))
        case "native_cot":
            return create_baseline(backend, method, _parse_settings(RecRollSettings, assignments))
        case _ if method in BASELINES:
            return create_baseline(backend, method, _parse_settings(GCoTSettings, assignments))
    raise ValueError(f"Unknown method {method!r}. The methods are {', '.join(_METHODS)}.")


def _parse_settings(settings_class: type[S], assignments: Sequence[str]) -> S:
    names = list(settings_class.model_fields)
    values: dict[str, object] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, not {assignment!r}.")
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(names)}."
            raise ValueError(f"Unknown setting {name!r}. {hint}")
        values[name] = _parse_value(value)
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        raise ValueError("; ".join(map(_describe, error.errors()))) from error


def _parse_value(value: str) -> object:
    """Lists, objects and quoted strings are JSON. Pydantic reads numbers and booleans from text."""
    if value.startswith(('"', "[", "{")) or value == "null":
        try:
            return json.loads(value)
        except ValueError:
            pass
    return value


def _describe(problem: Any) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    return f"Bad setting {problem['loc'][0]}={problem['input']!r}: {reason[0].lower()}{reason[1:]}"
