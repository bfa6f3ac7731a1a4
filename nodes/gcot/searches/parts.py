"""The search in a document that is too long for the window: one path, joined from its parts."""

from ...runtime.state import Update
from ...sources.parts import read_in_parts
from ..state import Stem
from ..stems import label, make_draft
from .base import FormatSearch


class SearchInParts(FormatSearch):
    name = "in_parts"

    def suits(self) -> bool:
        return "parts" in self.run.task

    async def branch(self, stem: Stem) -> Update:
        return {"drafts": [make_draft(stem, *await read_in_parts(self.run, label(stem)))]}
