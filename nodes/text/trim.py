"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .extraction import is_taken_back, trimmed, undressed
