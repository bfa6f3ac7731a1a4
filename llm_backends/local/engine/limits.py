"""Limits the size of a pass and of the cache, more tightly after memory has run out."""

from .scheduler import MAX_ROWS

# Losing the cache means prefilling again, which a first retry should not do token by token.
_FIRST_RETRY_ROWS = 32
_STEPS_TO_RECOVER = 1000


class Limits:
    def __init__(self, slots: int) -> None:
        self._budget = slots
        self._restore()

    def shrink(self, rows: int, slots: int) -> bool:
        """Halves the sizes that did not fit. Returns False if they cannot be made smaller."""
        if self.rows == 1:
            self._restore()
            return False
        self.rows = min(self.rows // 2, max(rows // 2, _FIRST_RETRY_ROWS))
        self.slots = min(self.slots, slots) // 2
        self._calm_steps = 0
        return True

    def note_success(self) -> None:
        self._calm_steps += 1
        if self._calm_steps == _STEPS_TO_RECOVER:
            self._restore()

    def _restore(self) -> None:
        self.rows, self.slots, self._calm_steps = MAX_ROWS, self._budget, 0
