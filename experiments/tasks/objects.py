"""Reads documents that are labelled with objects, and infers a schema from the labels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ...nodes.prompt.saved_text import plain
from ...nodes.runtime.settings import MAX_SCHEMA_DEPTH
from .columns import (
    NO_FIELDS,
    Cells,
    Columns,
    Record,
    cell_text,
    is_blank,
    is_list,
    key,
    located,
    row_id_in,
)
from .task import Example

# SQuAD and DROP keep a question's answers in an object.
_OF_ANSWERS = {"text", "spans"}


def is_labelled_object(cells: Cells, columns: Columns) -> bool:
    """Tells whether a record's answer is an object, in one cell or in a column for each field."""
    return columns.has_fields([name for name, _ in cells]) or _has_an_object(cells, columns)


def _has_an_object(cells: Cells, columns: Columns) -> bool:
    names = [name for name, _ in cells]
    answers = [cells[index][1] for index in columns.matching("answer", names)]
    return len(answers) == 1 and isinstance(answers[0], Mapping) and not _OF_ANSWERS & {*answers[0]}


def to_labelled(records: Iterable[Record], columns: Columns, source: str) -> list[Example]:
    """Makes an example of each document, whose gold answer is its object as JSON."""
    examples: list[Example] = []
    for place, cells in records:
        with located(source, place):
            document, label = _document_and_label(cells, columns)
        gold = json.dumps(label, ensure_ascii=False)
        examples.append(
            Example(id=len(examples), row_id=row_id_in(cells), question=document, answers=[gold])
        )
    return examples


def schema_of(values: Sequence[Any]) -> dict[str, Any]:
    """Returns a schema that all the values fit, with every property required."""
    objects = [value for value in values if isinstance(value, dict)]
    lists = [value for value in values if isinstance(value, list)]
    names = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
    kinds = sorted({"object" if type(v) is dict else names.get(type(v), "array") for v in values})
    kinds = kinds if set(kinds) - {"null"} else ["string", *kinds]
    schema: dict[str, Any] = {"type": kinds if kinds[1:] else kinds[0]}
    if objects:
        keys = list(dict.fromkeys(name for one in objects for name in one))
        schema["properties"] = {
            name: schema_of([one.get(name) for one in objects]) for name in keys
        }
        schema["required"] = keys
    if lists:
        schema["items"] = schema_of([item for one in lists for item in one])
    return schema


def _document_and_label(cells: Cells, columns: Columns) -> tuple[str, dict[str, Any]]:
    names = [name for name, _ in cells]
    document = columns.find_document(names)
    if not (text := cell_text(cells[document][1], "document")):
        raise ValueError("the document is empty.")
    if _has_an_object(cells, columns) or not columns.has_fields(names):
        label = cells[columns.find("answer", names) or 0][1]
        if not (isinstance(label, Mapping) and label):
            raise ValueError("the answer must be an object with fields, as in the first row.")
        if (context := columns.find("context", names)) not in (None, document):
            text = f"{cell_text(cells[context][1], 'context')}\n\n{text}".strip()
        return text, _json_value(label, 0)
    own = [(plain(str(n)), v) for i, (n, v) in enumerate(cells) if i != document]
    own = [(name, value) for name, value in own if key(name) not in NO_FIELDS]
    if len(label := dict(own)) < len(own):
        raise ValueError("two columns have the same name. Rename one.")
    return text, _json_value(label, 0)


def _json_value(value: Any, depth: int) -> Any:
    if depth > MAX_SCHEMA_DEPTH // 2:
        raise ValueError(f"the answer is nested more than {MAX_SCHEMA_DEPTH // 2} levels deep.")
    if isinstance(value, Mapping):
        return {str(name): _json_value(inner, depth + 1) for name, inner in value.items()}
    if is_list(value):
        return [_json_value(inner, depth + 1) for inner in value]
    if is_blank(value):
        return None
    if isinstance(value, Decimal):
        return float(value) if abs(value) < 10**300 else str(value)
    return value if isinstance(value, bool | int | float) else plain(str(value))
