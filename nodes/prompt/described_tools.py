"""Moved. Delete this file once nothing imports it."""

# ruff: noqa: F401
from .conversation import warn_once
