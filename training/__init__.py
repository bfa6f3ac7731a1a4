"""Fine-tunes a model for RecRoll, or on its own searches. Training needs the extra `train`."""

from .distillation import distil
from .settings import TrainingSettings
from .train import train_recroll

__all__ = ["TrainingSettings", "distil", "train_recroll"]
