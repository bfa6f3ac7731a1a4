"""Makes examples of records with named fields."""

import logging
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from .cells import cell_text, is_blank, is_list
from .columns import USUAL_NAMES, Columns, Record, key
from .layouts import plain_cells, split_worked_answer
from .option_columns import LOOKS_LIKE_OPTIONS, find_options
from .options import Options, first_number, with_options
from .task import Example

_UNREAD = (
    "%s: %s could not be read as options, and the questions are asked without. Options go in a "
    "list named choices, or in the columns A, B and so on."
)
_log = logging.getLogger(__name__)


def to_examples(records: Iterable[Record], columns: Columns, source: str) -> list[Example]:
    @cache
    def roles_of(names: tuple[Any, ...]) -> dict[str, int | None]:
        return {role: columns.find(role, names) for role in USUAL_NAMES}

    examples: list[Example] = []
    multiple_choice: list[tuple[str, Example, Options]] = []
    keys, unread = set[str](), set[str]()
    for place, given in records:
        if all(is_blank(value) for _, value in given):
            continue
        with located(source, place):
            cells = plain_cells(given)
            roles = roles_of(tuple(name for name, _ in cells))
            values = {role: None if i is None else cells[i][1] for role, i in roles.items()}
            spare = {key(n): value for i, (n, value) in enumerate(cells) if i not in roles.values()}
            example = _example(len(examples), **values)
            if columns.needs_answers and not example.answers:
                raise ValueError("the answer is empty.")
            if columns.answer is None and isinstance(working := spare.get("solution"), str):
                example = replace(example, solution=working.strip() or None)
            if options := find_options(spare, next(iter(example.answers), "")):
                multiple_choice.append((place, example, options))
                keys.update(key(name) for name, _ in cells)
            else:
                unread.update(name for name, value in spare.items() if _holds_options(name, value))
        examples.append(example)
    if not examples:
        raise ValueError(f"{source} has no questions.")
    if unread:
        _log.warning(_UNREAD, source, " and ".join(sorted(unread)))
    golds = [(one.answers[0], options) for _, one, options in multiple_choice if one.answers]
    first = first_number(golds, keys)
    for place, example, options in multiple_choice:
        with located(source, place):
            examples[example.id] = with_options(example, options, first)
    return examples


@contextmanager
def located(source: str, place: str) -> Generator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}, {place}: {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{source}, {place}: it has a broken part ({error!r}).") from None


def _holds_options(name: str, value: Any) -> bool:
    is_empty = not len(value) if is_list(value) else is_blank(value)
    return not is_empty and LOOKS_LIKE_OPTIONS.fullmatch(name) is not None


def _example(index: int, question: object, answer: object, context: object) -> Example:
    asked, passage = cell_text(question, "question"), cell_text(context, "context")
    answers = list(dict.fromkeys(filter(None, _answers(answer))))
    if not asked:
        raise ValueError("the question is empty.")
    solution = None
    if len(answers) == 1 and (worked := split_worked_answer(answers[0])):
        answers, solution = [worked[0]], worked[1]
    asked = f"{passage}\n\n{asked}" if passage else asked
    return Example(id=index, question=asked, answers=answers, solution=solution)


def _answers(value: Any) -> list[str]:
    """Lists a cell's answers. SQuAD keeps them under `text`, and the hub's DROP under `spans`."""
    if isinstance(value, Mapping) and (inner := sorted(value.keys() & {"text", "spans"})):
        return _answers(value[inner[-1]])
    if not is_list(value):
        return [cell_text(value, "answer")]
    texts = (one.get("text", one) if isinstance(one, Mapping) else one for one in value)
    return [cell_text(text, "answer") for text in texts]
