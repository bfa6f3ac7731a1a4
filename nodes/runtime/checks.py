"""Checks the arguments that graphs are built from, and what users' functions return."""

import math
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from ...llm_backends import Backend
from .settings import S, changed


def checked_settings(backend: object, settings: object, expected: type[S]) -> S:
    if not isinstance(backend, Backend):
        raise TypeError(
            "backend must be a Backend, such as TransformersBackend(model), "
            f"not {type(backend).__name__}."
        )
    if settings is None:
        return expected()
    if not isinstance(settings, expected):
        raise TypeError(f"settings must be a {expected.__name__}, not {type(settings).__name__}.")
    return settings


def split_strategies(settings: S, **given: object) -> tuple[S, dict[str, Any]]:
    """Moves built-in strategies' names into the settings, and returns the user's functions."""
    names = {
        stage: name
        for stage, name in given.items()
        if isinstance(name, str | list | tuple) and stage in type(settings).model_fields
    }
    functions = {stage: function for stage, function in given.items() if stage not in names}
    for stage, function in functions.items():
        check_kind(stage, function, "__call__", "a function")
    return changed(settings, names), functions


def stages_given(strategies: object) -> set[str]:
    """Names the stages for which the user has given a function or a model."""
    return {stage for stage, given in vars(strategies).items() if given}


def check_kind(name: str, value: object, method: str, kind: str) -> None:
    if not (value is None or hasattr(value, method)):
        raise TypeError(f"{name} must be {kind}, not {value!r}.")


def checked_integer(value: Any, lowest: int, highest: int, what: str) -> int:
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    if not (is_integer and lowest <= value <= highest):
        raise ValueError(f"{what} must be an integer from {lowest} to {highest}, not {value!r}.")
    return int(value)


def checked_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must return a list, not {values!r}.")
    return list(values)


def checked_score(value: Any, name: str) -> float:
    if not (hasattr(value, "__float__") and 0 <= value < math.inf):
        raise ValueError(f"{name} must return a finite number of at least 0, not {value!r}.")
    return float(value)


def first_problem(error: ValidationError) -> tuple[tuple[int | str, ...], str]:
    """Returns the place and the cause of the first fault that Pydantic found."""
    problem = error.errors()[0]
    return problem["loc"], problem["msg"].removeprefix("Value error, ").rstrip(".")
