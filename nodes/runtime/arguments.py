"""Checks on the arguments that graphs and nodes are built from."""

from typing import Any

from ...llm_backends import Backend
from .settings import S, Settings, changed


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


def check_can_abstain(settings: Settings, selector: object) -> None:
    if settings.min_probability is not None and selector is None:
        raise ValueError(
            "min_probability needs a selector, which `backtrail fit` makes. Give it as selector=, "
            "or with --selector."
        )


def check_kind(name: str, value: object, method: str, kind: str) -> None:
    if not (value is None or hasattr(value, method)):
        raise TypeError(f"{name} must be {kind}, not {value!r}.")
