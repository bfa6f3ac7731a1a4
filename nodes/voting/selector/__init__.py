"""A learned choice among finished paths or rounds, and the chance that it is right."""
