"""What the graphs are made of, for graphs of your own."""

from .gcot.nodes import GCoTNodes
from .gcot.state import BranchOutput, BranchState, GCoTOutput, GCoTState
from .recroll.attempt import Attempt, Segment
from .recroll.nodes import RecRollNodes
from .recroll.state import RecRollOutput, RecRollState
from .runtime.events import ClusterEvent, RollbackEvent, TokenEvent, ValleyEvent
from .runtime.state import ReasoningInput
from .runtime.verdict import Verdict
from .voting.clusters import cluster_answers
from .voting.selector.model import Selector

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
