from .json import JsonValue as Constrained
from .json import unstopped

__all__ = ["Constrained", "unstopped"]
