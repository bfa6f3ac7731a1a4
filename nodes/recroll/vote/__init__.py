"""Decides which of RecRoll's rounds wins."""
