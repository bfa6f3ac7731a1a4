from .columns import cell_text

__all__ = ["cell_text"]
