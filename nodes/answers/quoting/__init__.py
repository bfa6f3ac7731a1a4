"""Finds an answer's values in the text that the model was given."""
