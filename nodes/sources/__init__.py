"""Holds an answer to its sources: weighs each value against their spans."""
