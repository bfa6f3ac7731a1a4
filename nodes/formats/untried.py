from ..runtime.state import Steering
from .tools import Tried

__all__ = ["Tried", "untried_of"]


def untried_of(steering: Steering) -> bool:
    return "floors" in steering
