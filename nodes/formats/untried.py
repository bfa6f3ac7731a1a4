from .tools import Tried

__all__ = ["Tried"]
