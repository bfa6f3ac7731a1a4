"""What the graphs are made of, for graphs of your own."""

from .events import ClusterEvent, RollbackEvent, TokenEvent, ValleyEvent
from .gcot.clustering import cluster_answers
from .gcot.nodes import GCoTNodes
from .gcot.state import BranchOutput, BranchState, GCoTOutput, GCoTState
from .recroll.attempt import Attempt, Segment
from .recroll.nodes import RecRollNodes
from .recroll.state import RecRollOutput, RecRollState
from .state import ReasoningInput
from .verdict import Verdict

__all__ = [
    "Attempt",
    "BranchOutput",
    "BranchState",
    "ClusterEvent",
    "GCoTNodes",
    "GCoTOutput",
    "GCoTState",
    "ReasoningInput",
    "RecRollNodes",
    "RecRollOutput",
    "RecRollState",
    "RollbackEvent",
    "Segment",
    "TokenEvent",
    "ValleyEvent",
    "Verdict",
    "cluster_answers",
]
