"""Decides which of GCoT's finished paths wins."""
