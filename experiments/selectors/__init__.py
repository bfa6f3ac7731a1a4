"""Fits a selector on the stored paths or rounds of labelled questions."""
