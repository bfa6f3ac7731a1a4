"""Loads a model from GGUF files. Only `names` and `ollama` work without the gguf package."""
