from .terminal import Progress

__all__ = ["Progress"]
