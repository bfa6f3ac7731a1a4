"""What the graphs are made of, for graphs of your own."""

from .answers.clustering import cluster_answers
from .answers.verdict import Verdict
from .gcot.nodes import GCoTNodes
from .gcot.state import BranchOutput, BranchState, GCoTOutput, GCoTState
from .recroll.attempt import Attempt, Segment
from .recroll.nodes import RecRollNodes
from .recroll.state import RecRollOutput, RecRollState
from .runtime.events import ClusterEvent, RollbackEvent, TokenEvent, ValleyEvent
from .runtime.state import ReasoningInput
from .selection.selector import Selector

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
    "Selector",
    "TokenEvent",
    "ValleyEvent",
    "Verdict",
    "cluster_answers",
]
