"""Goes once its importers have switched."""

Weighing = ByAnswer = ByProbability = object
