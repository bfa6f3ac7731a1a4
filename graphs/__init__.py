"""The methods as compiled LangGraph graphs."""

from ..nodes.gcot.settings import GCoTSettings
from ..nodes.recroll.settings import RecRollSettings
from .baselines import create_baseline
from .gcot import create_gcot
from .reasoning_graph import ReasoningGraph
from .recroll import create_recroll

__all__ = [
    "GCoTSettings",
    "ReasoningGraph",
    "RecRollSettings",
    "create_baseline",
    "create_gcot",
    "create_recroll",
]
