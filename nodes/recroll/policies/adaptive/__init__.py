"""The adaptive policy, and the questions that it asks about a round."""
