"""Describes the methods and libraries that a run records."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from ..nodes.runtime.settings import Settings, non_default
from .tasks.task import Task

_LIBRARIES = "backtrail langgraph torch transformers sentence-transformers datasets reasoning-gym"


def task_context(settings: Settings, task: Task) -> dict[str, Any]:
    """Returns the settings that the task changes: its few-shot examples and its defaults."""
    context = {
        name: value for name, value in task._settings.items() if name not in non_default(settings)
    }
    asked = {example.question for example in task}
    if leaked := [shot.question for shot in settings.examples if shot.question.strip() in asked]:
        raise ValueError(f"A few-shot example is also a question being scored: {leaked[0][:80]!r}.")
    if task._shots and settings.examples:
        raise ValueError("Give few-shot examples in the settings or as shots, not both.")
    if task._shots:
        context["examples"] = [(s.question, s.solution or s.answers[0]) for s in task._shots]
    return context


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
