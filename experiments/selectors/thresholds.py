from .models import thresholds

__all__ = ["thresholds"]
