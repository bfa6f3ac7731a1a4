"""The methods as compiled LangGraph graphs."""

from ..nodes.gcot.settings import GCoTSettings
from ..nodes.recroll.settings import RecRollSettings
from .gcot import create_gcot
from .recroll import create_recroll

__all__ = ["GCoTSettings", "RecRollSettings", "create_gcot", "create_recroll"]
