"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .equivalence import Reading, read_answer
