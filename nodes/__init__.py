"""What the graphs are made of."""

from .gcot.clustering import cluster_answers
from .recroll.attempt import Attempt, Segment
from .verdict import Verdict

__all__ = ["Attempt", "Segment", "Verdict", "cluster_answers"]
