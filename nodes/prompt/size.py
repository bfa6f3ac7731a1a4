"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .encode import MAX_CHARACTERS, PromptTooLongError, check_size, room_after
