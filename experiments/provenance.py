from .store import library_versions
from .tasks.task import task_context

__all__ = ["library_versions", "task_context"]
