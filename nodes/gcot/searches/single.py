"""An open reply with no verifier: one path, since nothing could show that another is better."""

from collections.abc import Collection

from ...answers.formats import AnswerFormat
from ..settings import GCoTSettings
from .base import Search


class Single(Search):
    name = "single"

    @staticmethod
    def suits(settings: GCoTSettings, form: AnswerFormat, given: Collection[str]) -> bool:
        return not form.is_voted_on and "verifier" not in given
