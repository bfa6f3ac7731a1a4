"""Checks an answer against the text that the model was given: its values, ids and citations."""
