from .short import answer_room

__all__ = ["answer_room"]
