"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .notation import BROKEN, Normalised
