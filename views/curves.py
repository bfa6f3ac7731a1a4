from .chart import confidence_curves as lay_out

__all__ = ["lay_out"]
