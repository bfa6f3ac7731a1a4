"""Compares methods on the papers' tasks, or on your own questions."""

from .results import Results, load_results
from .runner import evaluate
from .selectors.fit import fit_selector
from .tasks.loader import load_task
from .tasks.task import Example, Task

__all__ = ["Example", "Results", "Task", "evaluate", "fit_selector", "load_results", "load_task"]
