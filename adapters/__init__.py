"""A graph as a node, a tool, a chat model or agent middleware."""

from .chat import ChatReasoner
from .middleware import ReasoningMiddleware
from .node import as_node
from .rollback import RollbackMiddleware
from .tool import as_tool

__all__ = ["ChatReasoner", "ReasoningMiddleware", "RollbackMiddleware", "as_node", "as_tool"]
