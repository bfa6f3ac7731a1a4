"""Makes examples of records, in plain columns or in the layouts of known benchmarks."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Any

from ...nodes.text.numbers import without_thousands_commas
from .columns import (
    USUAL_NAMES,
    Cells,
    Columns,
    Record,
    cell_text,
    is_list,
    key,
    located,
    row_id_in,
)
from .options import Options, find_options, first_number, looks_like_options, with_options
from .task import Example

_UNREAD = (
    "%s: %s could not be read as options, and the questions are asked without. Options go in a "
    "list named choices, or in the columns A, B and so on."
)
_log = logging.getLogger(__name__)

_GSM8K = re.compile(r"(.*?)(?:^|\s)####\s*([^\n#]+)", re.DOTALL)
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{| +([^\s$]+))")
_MAX_SPANS_REORDERED = 3


def to_examples(records: Iterable[Record], columns: Columns, source: str) -> list[Example]:
    """Makes an example of each record, with any passage and options in its question."""

    @cache
    def roles_of(names: tuple[Any, ...]) -> dict[str, int | None]:
        return {role: columns.find(role, names) for role in USUAL_NAMES}

    examples: list[Example] = []
    multiple_choice: list[tuple[str, Example, Options]] = []
    keys, unread = set[str](), set[str]()
    for place, given in records:
        with located(source, place):
            cells = _flattened(given)
            roles = roles_of(tuple(name for name, _ in cells))
            values = {role: None if i is None else cells[i][1] for role, i in roles.items()}
            spare = {key(n): value for i, (n, value) in enumerate(cells) if i not in roles.values()}
            example = replace(_example(len(examples), **values), row_id=row_id_in(given))
            if columns.needs_answers and not example.answers:
                raise ValueError("the answer is empty.")
            if columns.answer is None and isinstance(working := spare.get("solution"), str):
                example = replace(example, solution=working.strip() or None)
            if options := find_options(spare, next(iter(example.answers), "")):
                multiple_choice.append((place, example, options))
                keys.update(key(name) for name, _ in cells)
            else:
                unread.update(
                    name for name, value in spare.items() if looks_like_options(name, value)
                )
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


def _example(index: int, question: object, answer: object, context: object) -> Example:
    asked, passage = cell_text(question, "question"), cell_text(context, "context")
    answers = list(dict.fromkeys(filter(None, _answers(answer))))
    if not asked:
        raise ValueError("the question is empty.")
    solution = None
    if len(answers) == 1 and (worked := _split_worked_answer(answers[0])):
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


def _flattened(cells: Cells) -> Cells:
    """Flattens a row of ARC, CommonsenseQA, BIG-bench or DROP. Any other stays as it is."""
    row = dict(cells)
    if isinstance(question := row.get("question"), Mapping) and "stem" in question:
        row |= {"question": question["stem"], "choices": question.get("choices")}
    elif isinstance(scores := row.get("target_scores"), Mapping) and scores:
        del row["target_scores"]
        row |= _scored_options(scores, "target")
    elif is_list(choices := row.get("multiple_choice_targets", [])) and len(choices):
        scores = dict(zip(choices, row["multiple_choice_scores"], strict=True))
        asked = re.sub(r"^Q: |\n +choice: .*|\nA:$", "", cell_text(row.get("inputs"), "question"))
        row = {"inputs": asked, **_scored_options(scores, "targets")}
    elif isinstance(answer := row.get("answer"), Mapping) and "spans" in answer:
        row["answer"] = [text for one in _drop_answers(row) for text in _drop_texts(one)]
    else:
        return cells
    return list(row.items())


def _split_worked_answer(text: str) -> tuple[str, str] | None:
    """Returns the result and the reasoning of an answer in the style of GSM8K or MATH."""
    if "####" in text and (worked := _GSM8K.fullmatch(text)):
        result = without_thousands_commas(worked[2])
        steps = re.sub(r"<<[^<>]*>>", "", worked[1])  # the calculator's notes
        return result, f"{steps}\nSo the answer is: {result}".strip()
    result = _last_box(text)
    return (result, text) if result else None


def _last_box(text: str) -> str | None:
    if not (boxes := list(_BOX.finditer(text))):
        return None
    if boxes[-1][1]:
        return boxes[-1][1]
    inside, depth = text[boxes[-1].end() :], 1
    for mark in re.finditer(r"\\.|[{}]", inside):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return inside[: mark.start()].strip()
    return None


def _scored_options(scores: Mapping[Any, Any], answer_column: str) -> dict[str, Any]:
    """Labels the options, so that a right one whose text is a letter is not taken for another."""
    labelled, top = {f"#{n}": option for n, option in enumerate(scores)}, max(scores.values())
    best = [label for label, option in labelled.items() if scores[option] == top]
    return {"choices": labelled, answer_column: best}


def _drop_answers(row: Mapping[str, Any]) -> list[Any]:
    others = row.get("validated_answers")
    if isinstance(others, Mapping):  # the hub keeps a list for each field
        others = [dict(zip(others, one, strict=True)) for one in zip(*others.values(), strict=True)]
    return [row["answer"], *(others or [])]


def _drop_texts(answer: Mapping[str, Any]) -> Iterator[str]:
    """Spells out a number, a date, or spans that are right only together and in any order."""
    yield cell_text(answer.get("number"), "answer")
    day, month, year = ((answer.get("date") or {}).get(p, "") for p in ("day", "month", "year"))
    yield " ".join(f"{day} {month} {year}".split())
    if day and month:
        yield f"{month} {day}, {year}".rstrip(", ")
    spans = list(answer["spans"])
    for order in permutations(spans) if len(spans) <= _MAX_SPANS_REORDERED else [spans]:
        yield ", ".join(order)
        if len(order) > 1:
            yield f"{', '.join(order[:-1])} and {order[-1]}"
