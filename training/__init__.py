"""Fine-tunes a model for RecRoll. Training needs the extra `train`."""

from .settings import TrainingSettings
from .train import train_recroll

__all__ = ["TrainingSettings", "train_recroll"]
