"""A graph as a node, a tool, a chat model or agent middleware."""

from .chat import ChatReasoner
from .middleware import ReasoningMiddleware
from .rollback import RollbackMiddleware
from .wrappers import as_node, as_tool

__all__ = ["ChatReasoner", "ReasoningMiddleware", "RollbackMiddleware", "as_node", "as_tool"]
