"""An open reply with no verifier: one path, since nothing could show that another is better."""

from .base import Search


class Single(Search):
    name = "single"

    def suits(self) -> bool:
        return not (self.form.is_voted_on or self.strategies.verifier)
