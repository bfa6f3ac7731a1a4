from .report import advice

__all__ = ["advice"]
