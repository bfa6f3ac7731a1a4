"""Reads numbers, dates, words and answers in text. Nothing here calls a model."""
