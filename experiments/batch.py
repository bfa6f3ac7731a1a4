from .tasks.task import graph_input

__all__ = ["graph_input"]
