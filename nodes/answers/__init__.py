"""Finding the answer in reasoning, and telling whether two answers are the same."""
