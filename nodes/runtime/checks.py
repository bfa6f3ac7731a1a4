"""Checks on what users' functions return, and the wording of a failed validation."""

import math
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError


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
