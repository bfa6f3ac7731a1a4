"""What the graphs are made of."""

from .gcot.clustering import cluster_answers
from .recroll.attempt import Attempt, Segment

__all__ = ["Attempt", "Segment", "cluster_answers"]
