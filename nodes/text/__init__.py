"""Reads numbers, dates, words and answers in text. Nothing here calls a model."""

Span = tuple[int, int]
"""The start and end of some characters in a text."""
