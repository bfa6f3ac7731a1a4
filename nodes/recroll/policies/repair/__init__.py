"""The repairing policy, and its search for the next answer to try."""
