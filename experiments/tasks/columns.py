"""Finds the columns that hold a record's question, answer and passage, and reads their cells."""

import math
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Number
from typing import Any

from ...nodes.prompt.saved_text import plain

Cells = Sequence[tuple[Any, Any]]
"""A record's field names and values. A name may repeat."""
Record = tuple[str, Cells]
"""Where a record is, for errors, and its cells."""

USUAL_NAMES = {
    "question": "question questions q prompt input inputs problem query squestion",
    "answer": "answer answers a target targets gold goldanswer label solution reference expected "
    "expectedanswer expectedoutput output correctanswer finalanswer finalans groundtruth "
    "lsolutions correct",
    "context": "context passage body instruction",
}
# These count only in a record with none of the usual names.
_RARER_NAMES = {
    "question": "stem questionstem questiontext",
    "answer": "answerkey answersspans answerindex answeridx correctoption correctchoice",
    "context": "",
}
NO_FIELDS = ("", "id", "file", "filename", "path", "unnamed0")
"""The columns beside a document that are not labels."""
_DOCUMENT_NAMES = ("text", "document", "content")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The column names that the user gave. Other columns are found by their usual names."""

    question: str | None = None
    answer: str | None = None
    context: str | None = None
    needs_answers: bool = True

    def matching(self, role: str, names: Sequence[object]) -> list[int]:
        """Returns the indices of the columns that may be the question, answer or context."""
        if (given := getattr(self, role)) is not None:
            exact = [index for index, name in enumerate(names) if name == given]
            return exact or [index for index, name in enumerate(names) if key(name) == key(given)]
        taken = {key(getattr(self, other)) for other in USUAL_NAMES}
        if "b" in map(key, names):
            taken.add("a")  # it is the first option, and not the answer
        if {"answer", "finalanswer", "answerkey"} & set(map(key, names)):
            taken.add("solution")  # it is the reasoning, and not the answer
        usual, rarer = (
            [i for i, name in enumerate(names) if key(name) in set(known[role].split()) - taken]
            for known in (USUAL_NAMES, _RARER_NAMES)
        )
        return usual or rarer

    def has_fields(self, names: Sequence[object]) -> bool:
        """Tells whether a record can be a document, with a column for each of its fields.

        A column with a usual answer's name, such as "reference", counts as one of the fields
        unless the user named the question's column.
        """
        role = "question" if self.question is None else "answer"
        is_unlabelled = self.question is not None and not self.needs_answers
        is_a_question = self.answer is not None or is_unlabelled or self.matching(role, names)
        named = [name for name in names if key(name) not in NO_FIELDS]
        return len(self._documents(names)) == 1 and len(named) > 2 and not is_a_question

    def find_document(self, names: Sequence[object]) -> int:
        """Finds the text that an object is extracted from."""
        found = self._documents(names)
        is_asked = len(found) != 1 or self.matching("question", names)
        return (self.find("question", names) or 0) if is_asked else found[0]

    def _documents(self, names: Sequence[object]) -> list[int]:
        if self.question is not None:
            return self.matching("question", names)
        return [index for index, name in enumerate(names) if key(name) in _DOCUMENT_NAMES]

    def candidates(self, role: str, names: Sequence[object]) -> list[int]:
        """Returns `matching`, or where no answers are needed, a document as the question."""
        is_open = role == "question" and not self.needs_answers
        return self.matching(role, names) or self._documents(names) * is_open

    def find(self, role: str, names: Sequence[object]) -> int | None:
        """Returns the one column for a role. Raises if it is ambiguous, or needed and missing."""
        found, given = self.candidates(role, names), getattr(self, role)
        advice = f"Name it with --{role}-column, or {role}_column= in Python."
        if len(found) > 1:
            rivals = [str(names[index]).strip() for index in found]
            advice = advice if len(set(rivals)) > 1 else "Rename one."
            raise ValueError(
                f"{' and '.join(map(repr, rivals))} could each be the {role}. {advice}"
            )
        is_needed = role == "question" or (role == "answer" and self.needs_answers)
        if not found and (given is not None or is_needed):
            wanted = f"{role} column" if given is None else f"column {given!r}"
            shown = ", ".join(repr(str(name)[:40]) for name in names[:20])
            raise ValueError(f"there is no {wanted} among {shown}. {advice}")
        return found[0] if found else None


@lru_cache(maxsize=1024)
def key(name: object) -> str:
    """Returns a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", plain(str(name)).casefold()) or str(name).strip()


def cell_text(value: Any, role: str) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, Mapping | bytes) or is_list(value):
        kind = "dict" if isinstance(value, Mapping) else type(value).__name__
        raise ValueError(f"the {role} must be text or a number, not a {kind}.")
    if isinstance(value, Number) and not isinstance(value, bool):
        number = Decimal(str(value))
        if number.is_finite() and abs(number.adjusted()) < 60:
            return re.sub(r"\.0+$", "", f"{number:f}")
    return plain(str(value))


def row_id_in(cells: Cells) -> str | int | None:
    """Returns the value of a record's column `id`. A whole number stays one, for joining tables."""
    value = next((value for name, value in cells if key(name) == "id"), None)
    if isinstance(value, Integral):
        return int(value)
    is_a_name = not (isinstance(value, Mapping | bytes) or is_list(value))
    return (cell_text(value, "id") or None) if is_a_name else None


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


@contextmanager
def located(source: str, place: str) -> Generator[None]:
    """Makes any error in reading a record say where that record is."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}, {place}: {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{source}, {place}: it has a broken part ({error!r}).") from None
