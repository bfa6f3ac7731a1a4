"""Rolls an agent's failed steps back."""

from .middleware import RollbackMiddleware

__all__ = ["RollbackMiddleware"]
