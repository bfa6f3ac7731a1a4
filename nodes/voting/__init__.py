"""Weighs candidates by their evidence, picks the winner and says how sure that is."""
