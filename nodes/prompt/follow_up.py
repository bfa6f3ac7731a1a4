"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .encode import asked_instead, followed_up, with_a_note
