from .base import Answer, Extractor, Reasoning

__all__ = ["Answer", "Extractor", "Reasoning"]
