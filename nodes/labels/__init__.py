"""The evidence for a label, beyond the probability that the model gives it in one prompt."""
